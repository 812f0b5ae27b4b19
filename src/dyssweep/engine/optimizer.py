"""AdamW with gradient clipping for all the adapters of a pack at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

MAX_GRADIENT_NORM = 1.0
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A learning rate that rises linearly over the warm-up and then falls linearly."""

    steps: int
    learning_rate: float
    warmup_fraction: float = 0.1
    weight_decay: float = 0.0

    def get_learning_rate(self, step: int) -> float:
        warmup = round(self.warmup_fraction * self.steps)
        fraction = (step + 1) / (warmup + 1) if step < warmup else (self.steps - step) / (self.steps - warmup)
        return self.learning_rate * fraction


class PackedAdamW:
    """Updates `parameters`, as [adapter, parameter], in place. Each row has its own norm and schedule."""

    def __init__(self, parameters: Tensor, schedules: Sequence[Schedule]) -> None:
        self._parameters = parameters
        self._first_moment, self._second_moment = torch.zeros_like(parameters), torch.zeros_like(parameters)
        rates = [[schedule.get_learning_rate(step) for step in range(schedule.steps)] for schedule in schedules]
        self._learning_rates = torch.tensor(rates).to(parameters.device)
        self._weight_decays = torch.tensor([[schedule.weight_decay] for schedule in schedules]).to(parameters.device)

    def update(self, step: int, gradients: Tensor, is_pending: Tensor) -> Tensor:
        """Apply update number `step` to the pending rows whose gradient is finite, and return which those were.

        `gradients` is overwritten. The other rows keep their parameters and their moments.
        """
        norms = gradients.norm(dim=1)
        is_updated = is_pending & norms.isfinite()
        clipping = torch.where(is_updated, (MAX_GRADIENT_NORM / (norms + 1e-6)).clamp(max=1), 0)
        gradients.nan_to_num_().mul_(clipping[:, None])
        mask = is_updated[:, None].float()
        self._first_moment.lerp_(gradients, mask * (1 - BETA1))
        self._second_moment.lerp_(gradients.square_(), mask * (1 - BETA2))
        rates = self._learning_rates[:, step, None] * mask
        denominator = self._second_moment.sqrt().div_((1 - BETA2 ** (step + 1)) ** 0.5).add_(EPSILON)
        self._parameters.mul_(1 - rates * self._weight_decays)
        self._parameters.addcdiv_(self._first_moment * rates, denominator, value=-1 / (1 - BETA1 ** (step + 1)))
        return is_updated
