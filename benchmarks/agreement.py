"""How many of a sweep's scored transcripts equal stock fp32 `generate` with the exported adapter.

    python benchmarks/agreement.py SWEEP.yaml [--set key=value ...]

The sweep's trials run in this process, without Ray, on the GPU if there is one. The model must be a Whisper,
with the default `decode`. Looped transcripts are not compared, since stock does not stop loops.
"""

import argparse
import tempfile
import time
from pathlib import Path

import joblib
import stock
import torch
from peft import PeftModel
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import dyssweep
from dyssweep.audio.io import decode_audio
from dyssweep.common.files import write_directory
from dyssweep.engine.whisper.decoding import get_token_limit
from dyssweep.engine.whisper.tokenizer import get_prefix
from dyssweep.execution.queues import create_packs
from dyssweep.storage.records import TrialResult
from dyssweep.training.reuse import extract_adapter_files
from dyssweep.training.worker import Worker


def transcribe_with_stock(spec, files, device):
    directory = spec.checkpoint.download()
    processor = WhisperProcessor.from_pretrained(directory)
    model = WhisperForConditionalGeneration.from_pretrained(directory, dtype=torch.float32).to(device)
    prefix = get_prefix(vars(model.generation_config), spec.language)
    task = {"language": spec.language, "task": "transcribe"} if model.generation_config.is_multilingual else {}
    if spec.training:
        with tempfile.TemporaryDirectory() as temporary_directory:
            write_directory(Path(temporary_directory, "adapter"), extract_adapter_files(files))
            model = PeftModel.from_pretrained(model, Path(temporary_directory, "adapter"))
    clips = [decode_audio(recording.read_bytes(), recording.source) for recording in spec.split.test]
    features = processor(clips, sampling_rate=16000).input_features
    rate = spec.scoring.decoding.tokens_per_second
    limits = [get_token_limit(448, len(clip) / 16000, prefix, rate) for clip in clips]
    rows = stock.transcribe(model, features, max(limits), batch_size=128 if device == "cuda" else 8, **task)
    pairs = zip(rows, limits, strict=True)
    return [processor.decode(tokens[:limit], skip_special_tokens=True).strip() for tokens, limit in pairs]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sweep")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as temporary_directory:
        specs = list(
            dyssweep.plan(arguments.sweep, out=temporary_directory, overrides=arguments.set, local=True).trials.values()
        )
    worker = Worker(specs[0].checkpoint.download(), device, process_count=min(joblib.cpu_count(), 8) - 1)
    outputs, start = [], time.perf_counter()
    for pack in create_packs(specs, 16, 1):
        audio = {recording.digest: recording.read_bytes() for spec in pack for recording in spec.speaker_recordings}
        outputs += worker.run(pack, audio)
    print(f"{len(specs)} trials in {time.perf_counter() - start:.1f} s", flush=True)
    torch.backends.cudnn.allow_tf32 = False
    matches, modes = [], set()
    for spec, files in outputs:
        if isinstance(files, Exception):
            raise files
        result = TrialResult.model_validate_json(files["result.json"])
        modes |= {result.environment.get("mode")} - {None}
        expected = transcribe_with_stock(spec, files, device)
        matches += [
            row.raw_hypothesis == text for row, text in zip(result.rows, expected, strict=True) if not row.looped
        ]
    print(f"{sum(matches)} of {len(matches)} transcripts equal stock's. Training modes: {', '.join(sorted(modes))}")


if __name__ == "__main__":
    main()
