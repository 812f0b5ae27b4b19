"""The fast path on a GPU, and its self-check."""
