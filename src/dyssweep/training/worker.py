"""Running trials on one device. A worker caches its base model and one speaker's features, which affect no result."""

import logging
import math
import traceback
from collections.abc import Hashable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor
from pathlib import Path
from statistics import fmean
from types import MappingProxyType

import torch
from joblib.externals.loky import ProcessPoolExecutor

from dyssweep.audio.io import EncodedAudio
from dyssweep.engine.adapter import Adapter
from dyssweep.engine.device import DTYPES, resolve_precision
from dyssweep.engine.pack import supports_packing
from dyssweep.engine.registry import load_recognizer
from dyssweep.engine.trainer import estimate_max_pack_size
from dyssweep.errors import ExecutionError
from dyssweep.training.dataset import ExampleLoader, create_cache
from dyssweep.training.runner import (
    PackRunner,
    TrialFiles,
    TrialOutput,
    TrialProgressCallback,
    create_adapter_config,
    is_compact,
)
from dyssweep.training.spec import TrialSpec, split_evenly

logger = logging.getLogger(__name__)
_PEAK_TO_MEAN_BATCH = 1.4  # the longest batch's duration over the mean, with stratified sampling and slowed copies
_EXECUTOR_IDLE_SECONDS = 300
_OUT_OF_MEMORY_MESSAGE = (
    "The GPU ran out of memory. Lower train.batch_size, or raise resources.gpus if trials share the card."
)


class Worker:
    """Loads a base model once, and runs packs of trials on it.

    Args:
        model_directory: The checkpoint's directory.
        device: `cpu` or `cuda`.
        device_share: The fraction of a GPU that belongs to this worker.
        process_count: How many other processes may run augmentation ahead of training.
    """

    def __init__(self, model_directory: Path, device: str, device_share: float = 1.0, process_count: int = 0) -> None:
        self.recognizer = load_recognizer(model_directory, device)
        self.cache = create_cache(self.recognizer.device, device_share)
        self.recognizer.device_share = device_share
        self._process_count = process_count
        self._executor: Executor | None = None
        self._speaker = ""
        self._max_pack_sizes: dict[Hashable, int] = {}  # by pack key, lowered after running out of memory

    def run(
        self,
        pack: Sequence[TrialSpec],
        audio: Mapping[str, EncodedAudio],
        on_progress: TrialProgressCallback = lambda *_: None,
        dependencies: TrialFiles = MappingProxyType({}),
        planned_trial_count: int = 0,
    ) -> Iterator[tuple[TrialSpec, TrialOutput]]:
        """Yield each trial's output.

        A pack is split evenly if it would not fit the GPU's free memory. After an error other than divergence it is
        retried as two halves, until it fits or the faulty trial fails alone.

        Args:
            pack: One speaker's trials, with the same `TrialSpec.pack_key`.
            audio: The contents of the audio files, by digest.
            on_progress: Called after each step and each scored recording.
            dependencies: The files of the trials' warm starts, or of the trials whose work they all reuse.
            planned_trial_count: This worker's share of the sweep's trials, which decides whether to compile.
        """
        first = pack[0]
        if first.purpose == "test" and first.split.speaker != self._speaker:  # a study revisits each speaker
            self._speaker = first.split.speaker
            self.cache.clear()
        max_size = self._get_max_pack_size(pack)
        if len(pack) <= max_size:
            outputs = self._try_pack(pack, audio, on_progress, dependencies, planned_trial_count)
            if outputs:
                yield from zip(pack, outputs, strict=True)
                return
            max_size = math.ceil(len(pack) / 2)
        for part in split_evenly(pack, max_size):
            yield from self.run(part, audio, on_progress, dependencies, planned_trial_count)

    def _try_pack(
        self,
        pack: Sequence[TrialSpec],
        audio: Mapping[str, EncodedAudio],
        on_progress: TrialProgressCallback,
        dependencies: TrialFiles,
        planned_trial_count: int,
    ) -> list[TrialOutput] | None:
        """Return None if a pack of several trials raises an error."""
        loader = ExampleLoader(self.recognizer, self.cache, audio, self._get_executor(pack))
        try:
            return PackRunner(pack, self.recognizer, loader, on_progress).run(dependencies, planned_trial_count)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they hold device memory and CUDA graphs
            if isinstance(error, BrokenExecutor):
                self._executor = None
            is_out_of_memory = isinstance(error, torch.OutOfMemoryError)
            if len(pack) == 1:
                return [ExecutionError(_OUT_OF_MEMORY_MESSAGE) if is_out_of_memory else error]
            logger.warning("A pack of %d is retried as two halves after %s", len(pack), repr(error))
            if is_out_of_memory:
                self._max_pack_sizes[pack[0].pack_key] = math.ceil(len(pack) / 2)
            return None

    def _get_max_pack_size(self, pack: Sequence[TrialSpec]) -> int:
        recipe, recognizer = pack[0].recipe, self.recognizer
        max_size = self._max_pack_sizes.get(pack[0].pack_key, len(pack))
        if not recipe or len(pack) == 1:
            return max_size
        config = create_adapter_config(recognizer, recipe)
        if not supports_packing(config):
            return 1
        if recognizer.device.type != "cuda":
            return max_size
        mean_count = fmean(
            recognizer.estimate_activation_count(recording.seconds, is_compact(recipe))
            for spec in pack
            for recording in spec.split.train
        )
        activation_count = int(_PEAK_TO_MEAN_BATCH * recipe.train.batch_size * mean_count)
        adapter = Adapter.create(config, recognizer.weights, seed=0)
        dtype = DTYPES[resolve_precision(recipe.train.precision, recognizer.device)]
        return min(max_size, estimate_max_pack_size(recognizer, adapter, activation_count, dtype))

    def _get_executor(self, pack: Sequence[TrialSpec]) -> Executor | None:
        """Processes rather than threads, since audiomentations draws from the global random generators."""
        if not (self._process_count and any(spec.recipe and spec.recipe.augment for spec in pack)):
            return None
        if self._executor is None:  # not loky's global executor, which `joblib.Parallel` expects to have created
            environment = {"OMP_NUM_THREADS": "1"}
            self._executor = ProcessPoolExecutor(self._process_count, timeout=_EXECUTOR_IDLE_SECONDS, env=environment)
        return self._executor
