"""Reading, validation, encoding and pairing of results tables."""
