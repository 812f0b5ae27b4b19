"""The training loop for a pack of adapters."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dyssweep.engine.adapter import Adapter
from dyssweep.engine.base import Recognizer, StepExamples
from dyssweep.engine.device import get_free_bytes
from dyssweep.engine.gpu.cuda_graphs import GradientFunction, GraphedGradients
from dyssweep.engine.gpu.fast_path import PLAIN, ExecutionMode
from dyssweep.engine.gpu.self_check import verify_attention, verify_training_mode
from dyssweep.engine.optimizer import PackedAdamW, Schedule
from dyssweep.engine.pack import AdapterPack

INITIAL_LOSS_SCALE, MIN_LOSS_SCALE = 2.0**12, 2.0**-10
MAX_QUEUED_STEPS = 8
"""How many steps the host may run ahead of a GPU."""
MIN_ACTIVATIONS_TO_COMPILE = 2e13
"""The planned work, in stored activations, from which compilation is expected to save more time than it takes."""
_MEMORY_FRACTION = 0.8
_PARAMETER_COPIES = 10  # moments, gradients, static buffers and temporaries, in fp32


class AdapterRun(NamedTuple):
    """One adapter's training."""

    adapter: Adapter
    """The initial weights."""
    schedule: Schedule
    dropout_seed: int = 0


@dataclass(frozen=True)
class TrainingResult:
    pack: AdapterPack
    losses: list[list[float]]
    """As [adapter, step]."""
    divergences: list[str | None]
    """For each adapter, why its training diverged, or None."""
    mode: ExecutionMode


class Trainer:
    """Trains one pack. All its runs have the same adapter configuration, step count and batch size.

    Args:
        recognizer: The base model.
        runs: One for each adapter. Each ends as it would alone, apart from rounding.
        language: The language of the transcripts.
        dtype: The precision of the forward and backward passes.
    """

    def __init__(self, recognizer: Recognizer, runs: Sequence[AdapterRun], language: str, dtype: torch.dtype) -> None:
        self._recognizer, self._runs, self._language, self._dtype = recognizer, runs, language, dtype
        self.pack = AdapterPack([run.adapter for run in runs], recognizer.weights)
        self._optimizer = PackedAdamW(self.pack.parameters, [run.schedule for run in runs])
        initial_scale = INITIAL_LOSS_SCALE if dtype == torch.float16 else 1.0
        self._loss_scales = torch.full([len(runs)], initial_scale, device=recognizer.device)

    def train(
        self, steps: Iterable[StepExamples], *, planned_steps: int = 0, on_step: Callable[[], object] = lambda: None
    ) -> TrainingResult:
        """Run all steps. An adapter that diverges does not affect the others, and is reported in the result.

        Args:
            steps: Each step's examples.
            planned_steps: The steps, summed over adapters, that this process expects to run in the whole sweep.
            on_step: Called after each step has been queued.
        """
        steps = iter(steps)
        first = next(steps)
        mode = self._select_mode(first, planned_steps)
        dropout = self.pack.config.get("lora_dropout", 0)
        function = self.create_gradient_function(mode, dropout)

        def compute_gradients(parameters: Tensor, loss_scales: Tensor, batch: Any) -> tuple[Tensor, Tensor]:
            """A mode that passed its self-check can still fail to capture or compile a later shape."""
            nonlocal mode, function
            try:
                return function(parameters, loss_scales, batch)
            except Exception as error:
                if mode == PLAIN or isinstance(error, torch.OutOfMemoryError):
                    raise
                self._recognizer.fast_path.disable(mode, error)
            mode, function = PLAIN, self.create_gradient_function(PLAIN, dropout)
            return function(parameters, loss_scales, batch)

        torch.manual_seed(self._runs[0].dropout_seed)
        step_count = self._runs[0].schedule.steps
        history = _LossHistory(step_count, len(self.pack), self._recognizer.device)
        for step, examples in zip(range(step_count), chain([first], steps), strict=True):
            history.append(self.run_step(step, self.collate(examples), compute_gradients))
            on_step()
            if history.have_all_diverged():
                break
        losses = history.read()
        weights_are_finite = self.pack.parameters.isfinite().all(1).tolist()
        divergences = list(map(_describe_divergence, losses, weights_are_finite))
        return TrainingResult(self.pack, losses.tolist(), divergences, mode)

    def collate(self, examples: StepExamples) -> Any:
        return self._recognizer.collate(examples, self._language, self.pack.block_size)

    def run_step(self, step: int, batch: Any, compute_gradients: GradientFunction) -> Tensor:
        """Update every adapter once. Return their losses, with NaN for each one that could not be updated.

        Only fp16 reads from the device: an adapter whose gradient overflows repeats the step at half its loss scale,
        so that no arm gets fewer updates.
        """
        is_pending = torch.ones_like(self._loss_scales, dtype=torch.bool)
        step_losses = torch.full_like(self._loss_scales, torch.nan)
        while True:
            losses, gradients = compute_gradients(self.pack.parameters, self._loss_scales, batch)
            is_pending &= losses.isfinite()
            is_updated = self._optimizer.update(step, gradients, is_pending)
            step_losses = torch.where(is_updated, losses, step_losses)
            is_pending &= ~is_updated & (self._loss_scales > MIN_LOSS_SCALE)
            if self._dtype != torch.float16 or not is_pending.any():
                return step_losses
            self._loss_scales = torch.where(is_pending, self._loss_scales / 2, self._loss_scales)

    def create_gradient_function(self, mode: ExecutionMode, dropout: float = 0.0) -> GradientFunction:
        recognizer, pack = self._recognizer, self.pack
        network = replace(recognizer.get_network(self._dtype, mode.load_kernels(recognizer.device)), dropout=dropout)

        def compute_gradients(parameters: Tensor, loss_scales: Tensor, batch: Any) -> tuple[Tensor, Tensor]:
            parameters = parameters.detach().requires_grad_()
            losses = recognizer.compute_losses(pack.bind(network, parameters), batch)
            [gradients] = torch.autograd.grad((losses * loss_scales).sum(), parameters)
            return losses.detach(), gradients / loss_scales[:, None]

        return GraphedGradients(compute_gradients) if mode.graph else compute_gradients

    def _select_mode(self, examples: StepExamples, planned_steps: int) -> ExecutionMode:
        recognizer = self._recognizer
        candidates = [ExecutionMode(flash=True)]
        if recognizer.supports_graphs:
            candidates.insert(0, candidates[0]._replace(graph=True))
        step_activations = sum(
            recognizer.estimate_activation_count(example.features.seconds, example.padding is not None)
            for example in examples[0]
        )
        if planned_steps * step_activations >= MIN_ACTIVATIONS_TO_COMPILE:
            candidates.insert(0, candidates[0]._replace(compiled=True))

        def verify(mode: ExecutionMode) -> None:
            kernel = mode.load_kernels(recognizer.device).attend
            verify_attention(kernel, *recognizer.get_attention_shape(), self._dtype, recognizer.device)
            functions = (self.create_gradient_function, self.collate)
            verify_training_mode(mode, *functions, self.pack.parameters, examples, self._dtype)

        has_padding = any(example.padding for batch in examples for example in batch)
        task = ("training", str(self.pack.config), self._dtype, has_padding, len(self.pack) > 1)
        return recognizer.fast_path.select_mode(task, candidates, verify)


def estimate_max_pack_size(recognizer: Recognizer, adapter: Adapter, activation_count: int, dtype: torch.dtype) -> int:
    """Estimate how many copies of `adapter` can train together in a GPU's free memory.

    Args:
        recognizer: The base model, on a CUDA device.
        adapter: One of the pack's adapters.
        activation_count: The sum of `Recognizer.estimate_activation_count` over one adapter's largest batch.
        dtype: The training precision.
    """
    free_bytes = get_free_bytes(recognizer.device, recognizer.device_share)
    parameter_bytes = sum(weight.nbytes for weight in adapter.weights.values())
    adapter_bytes = activation_count * dtype.itemsize + _PARAMETER_COPIES * parameter_bytes
    return max(1, int(_MEMORY_FRACTION * free_bytes // adapter_bytes))


class _LossHistory:
    """Copies each step's losses to the host asynchronously, and reads them `MAX_QUEUED_STEPS` later."""

    def __init__(self, step_count: int, adapter_count: int, device: torch.device) -> None:
        self._losses = torch.empty(step_count, adapter_count, pin_memory=device.type == "cuda")
        self._events: deque[torch.cuda.Event] = deque()
        self._step_count = 0
        self._has_diverged = torch.zeros(adapter_count, dtype=torch.bool)

    def append(self, losses: Tensor) -> None:
        self._losses[self._step_count].copy_(losses, non_blocking=True)
        self._step_count += 1
        if losses.is_cuda:
            self._events.append(torch.cuda.current_stream().record_event())
        self._wait(MAX_QUEUED_STEPS)

    def have_all_diverged(self) -> bool:
        completed_count = self._step_count - len(self._events)
        if completed_count:
            self._has_diverged |= self._losses[completed_count - 1].isnan()
        return bool(self._has_diverged.all())

    def read(self) -> Tensor:
        """Return the losses as [adapter, step]."""
        self._wait(0)
        return self._losses[: self._step_count].T

    def _wait(self, max_pending: int) -> None:
        while len(self._events) > max_pending:
            self._events.popleft().synchronize()


def _describe_divergence(losses: Tensor, weights_are_finite: bool) -> str | None:
    if losses.isnan().any():
        symptom = f"the loss or its gradient is not finite at step {int(losses.isnan().nonzero()[0]) + 1}"
    elif not weights_are_finite:
        symptom = "the weights are not finite after the last step"
    else:
        return None
    return f"Training diverged: {symptom}. Lower train.learning_rate."
