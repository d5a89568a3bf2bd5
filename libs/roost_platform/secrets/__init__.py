"""Secrets' values: `sealing` encrypts them, `shelf` stores them, `reading` serves them and `keeping` changes them."""
