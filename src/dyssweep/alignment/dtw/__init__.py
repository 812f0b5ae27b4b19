"""Dynamic time warping (DTW) and Drop-DTW on any two sequences of frames. Nothing here is specific to audio.

Throughout, row `i` of the cost matrix is a frame of the reference (`x`), and column `j` a frame of the sample (`y`).
"""
