"""Aligning recordings of one text with DTW and Drop-DTW, and summarising the alignments of a pair or a corpus."""
