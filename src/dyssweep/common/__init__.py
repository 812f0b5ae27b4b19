"""Files, tables, text normalisation, hashing and validation, shared by every other package."""
