"""One worker runs these tests, and stops what they share after the last."""
