"""Expanding an `augment` list into the variants of a recording, and sampling their random parameters."""

import json
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from dyssweep.augment.config import AugmentationStep, ScalarAugmentation
from dyssweep.common.hashing import hash_json


class AugmentationOp(NamedTuple):
    """An augmentation with all parameters determined. Equal operations give equal output in any arm or process.

    Attributes:
        name: The step's name.
        amount: The scalar parameter. For a stochastic augmentation, it is the copy's number, or 0 if sampled.
        options_json: The step's other settings, as JSON so that the operation is hashable.
        seed: The step's index in its list for a fixed copy, or else a sampled integer.
        is_sampled: Whether the operation was sampled for a single use, so that its output is not worth caching.
    """

    name: str
    amount: float
    options_json: str = "{}"
    seed: int = 0
    is_sampled: bool = False

    @property
    def options(self) -> dict[str, Any]:
        return json.loads(self.options_json)

    def create_rng(self, sample_hash: str) -> np.random.Generator:
        """Return a generator that also depends on the recording's `sample_hash`, so that no two get the same noise."""
        return np.random.default_rng(int(hash_json([sample_hash, self.name, self.amount, self.seed]), 16))


AugmentationChain = tuple[AugmentationOp, ...]
"""Operations in the order in which they are applied. The empty chain is the original recording."""
VariantTemplate = tuple[AugmentationOp | AugmentationStep, ...]
"""A chain that may contain steps, which `sample_chain` turns into operations."""


def list_variants(steps: Sequence[AugmentationStep]) -> list[VariantTemplate]:
    """Return the variants of a recording under `steps`, starting with the one that has no fixed operation.

    A step with n fixed copies multiplies the number of variants by n + 1. A sampled step is part of every variant.
    """
    choices_by_step: list[Sequence[AugmentationOp | AugmentationStep | None]] = []
    for step_index, step in enumerate(steps):
        if step.settings.fixed_amounts is None:
            choices_by_step.append([step])
        else:
            choices_by_step.append([None, *_create_fixed_ops(step, step_index)])
    variants = []
    for choices in product(*choices_by_step):
        variants.append(tuple(choice for choice in choices if choice is not None))
    return variants


def sample_chain(template: Iterable[AugmentationOp | AugmentationStep], rng: np.random.Generator) -> AugmentationChain:
    """Replace each step in `template` by a sampled operation with the step's probability, and otherwise drop it."""
    chain = []
    for item in template:
        if isinstance(item, AugmentationOp):
            chain.append(item)
        elif rng.random() < item.settings.probability:
            chain.append(_sample_op(item, rng))
    return tuple(chain)


def list_complete_chains(steps: Sequence[AugmentationStep], seed: int) -> list[AugmentationChain]:
    """Return the chains that apply every step. Each sampled step is sampled once from `seed`, and always applied."""
    rng = np.random.default_rng(seed)
    choices_by_step = []
    for step_index, step in enumerate(steps):
        if step.settings.fixed_amounts is None:
            choices_by_step.append([_sample_op(step, rng)])
        elif step.settings.fixed_amounts:
            choices_by_step.append(_create_fixed_ops(step, step_index))
    return list(product(*choices_by_step))


def _create_fixed_ops(step: AugmentationStep, step_index: int) -> list[AugmentationOp]:
    options_json = _serialize_options(step)
    amounts = step.settings.fixed_amounts or ()
    return [AugmentationOp(step.name, amount, options_json, seed=step_index) for amount in amounts]


def _sample_op(step: AugmentationStep, rng: np.random.Generator) -> AugmentationOp:
    amount: float = 0  # an int, because `create_rng` hashes 0 and 0.0 differently
    if isinstance(step.settings, ScalarAugmentation) and step.settings.range:
        low, high = step.settings.range
        amount = rng.uniform(low, high)
    seed = int(rng.integers(2**63))
    return AugmentationOp(step.name, amount, _serialize_options(step), seed, is_sampled=True)


def _serialize_options(step: AugmentationStep) -> str:
    return json.dumps(step.settings.options, sort_keys=True)
