"""Models with a CTC head: wav2vec2, HuBERT and Parakeet."""
