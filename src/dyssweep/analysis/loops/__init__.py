"""Decoder loops: recognising them, measuring their effect on a result, and bounding the unobserved ones."""
