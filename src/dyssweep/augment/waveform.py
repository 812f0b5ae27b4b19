"""Augmentations of the waveform. Only `tempo`, `speed` and audiomentations transforms can change its length."""

import numpy as np
import soxr

from dyssweep.audio.io import SAMPLE_RATE, Samples
from dyssweep.augment.external import apply_transform
from dyssweep.augment.formant import shift_formants
from dyssweep.augment.spectrogram import SPECTROGRAM_AUGMENTATIONS
from dyssweep.augment.variants import AugmentationChain, AugmentationOp
from dyssweep.errors import ConfigError

# The amplitude spectrum of each colour of noise is proportional to frequency ** -exponent.
_NOISE_EXPONENTS = {"white": 0, "pink": 0.5, "brown": 1}
_NOISE_CORNER_HZ = 50  # the spectrum is flat below this, since most of brown noise's power would be inaudible


def augment_waveform(samples: Samples, chain: AugmentationChain, sample_hash: str) -> Samples:
    """Apply the waveform operations of `chain`. The result depends only on the arguments, in any process.

    Args:
        samples: Mono audio at `SAMPLE_RATE`, which is not modified.
        chain: The operations. Those that act on the spectrogram are skipped.
        sample_hash: The hash of the original recording's samples, which seeds the random operations.

    Raises:
        ConfigError: If an operation produces empty or non-finite audio.
    """
    for op in chain:
        if op.name in SPECTROGRAM_AUGMENTATIONS:
            continue
        samples = _apply_op(samples, op, op.create_rng(sample_hash)).astype(np.float32, copy=False)
        if len(samples) == 0 or not np.isfinite(samples).all():
            raise ConfigError(
                f"The augmentation {op.name} produced empty or non-finite audio. Use less extreme settings."
            )
    return samples


def _apply_op(samples: Samples, op: AugmentationOp, rng: np.random.Generator) -> Samples:
    amount = op.amount
    match op.name:
        case "tempo":
            return apply_transform("TimeStretch", {"min_rate": amount, "max_rate": amount}, samples, rng)
        case "pitch":
            return apply_transform("PitchShift", {"min_semitones": amount, "max_semitones": amount}, samples, rng)
        case "speed":
            return soxr.resample(samples, SAMPLE_RATE * amount, SAMPLE_RATE)
        case "formant":
            return _match_energy(shift_formants(samples, amount), samples)
        case "gain":
            return samples * _convert_db_to_amplitude(amount)
        case "noise":
            noise = _match_energy(_generate_noise(len(samples), rng, **op.options), samples)
            return samples + noise * _convert_db_to_amplitude(-amount)
        case "reverb":
            return _match_energy(_add_reverberation(samples, amount, rng, **op.options), samples)
        case _:
            return apply_transform(op.name, op.options, samples, rng)


def _generate_noise(length: int, rng: np.random.Generator, color: str) -> Samples:
    fft_size = 1 << length.bit_length()
    frequencies = np.maximum(np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE), _NOISE_CORNER_HZ)
    spectrum = np.fft.rfft(rng.standard_normal(fft_size)) / frequencies ** _NOISE_EXPONENTS[color]
    return np.fft.irfft(spectrum)[:length].astype(np.float32)


def _add_reverberation(samples: Samples, rt60: float, rng: np.random.Generator, direct_db: float) -> Samples:
    """Convolve with a direct impulse of `direct_db`, followed by unit-energy noise that decays by 60 dB in `rt60` s."""
    from scipy.signal import fftconvolve

    tail_length = round(rt60 * SAMPLE_RATE)
    tail = rng.standard_normal(tail_length) * 10 ** np.linspace(0, -3, tail_length)
    impulse_response = np.concatenate([[_convert_db_to_amplitude(direct_db)], tail / np.linalg.norm(tail)])
    return fftconvolve(samples, impulse_response)[: len(samples)]


def _match_energy(samples: Samples, reference: Samples) -> Samples:
    """Scale `samples` to the energy of `reference`, unless they are all zero."""
    norm = _compute_norm(samples)
    if norm == 0:
        return samples
    return samples * (_compute_norm(reference) / norm)


def _compute_norm(samples: Samples) -> float:
    """Return the Euclidean norm as a NumPy float64, which makes the scaling in `_match_energy` double precision."""
    return np.sqrt(np.square(samples, dtype=np.float64).sum())


def _convert_db_to_amplitude(decibels: float) -> float:
    return 10 ** (decibels / 20)
