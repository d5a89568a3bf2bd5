"""What a proposal can name: intents and modules."""
