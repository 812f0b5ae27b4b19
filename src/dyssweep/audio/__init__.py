"""Locating, reading, validating and decoding audio, and detecting speech in it."""
