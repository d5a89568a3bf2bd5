"""One machine's stack: `up` and `control` start and stop it, and `plan` says what it runs."""
