"""Test signals and measurements for augmentations."""

import numpy as np

from dyssweep.augment.variants import list_complete_chains
from dyssweep.config.loader import load_augmentation_steps

SAMPLE_RATE = 16_000
TIMES = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
"""The time in seconds of each sample of a two-second signal."""


def create_chain(steps, seed=0):
    """Return the first chain that applies every one of `steps`."""
    return list_complete_chains(load_augmentation_steps(steps), seed)[0]


def generate_tone(frequency_hz):
    return (0.3 * np.sin(2 * np.pi * frequency_hz * TIMES)).astype(np.float32)


def measure_peak_frequency(samples):
    """Return the frequency of the largest spectral peak, to the nearest 0.25 Hz."""
    spectrum = np.fft.rfft(samples * np.hanning(len(samples)), 4 * SAMPLE_RATE)
    return np.abs(spectrum).argmax() / 4
