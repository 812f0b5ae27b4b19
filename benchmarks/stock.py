"""The peer's recipe: Seq2SeqTrainer, peft and `generate`. It imports nothing from dyssweep."""

import tempfile
import time

import numpy as np
import torch
from peft import LoraConfig, get_peft_model
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, TrainerCallback, set_seed

BATCH_SIZE = 8


def create_lora_config():
    return LoraConfig(r=16, lora_alpha=32, target_modules=["q_proj", "v_proj"])


def read_clock():
    """Return the time once the GPU, if there is one, has finished its work."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class _StepCallback(TrainerCallback):
    def __init__(self, on_step):
        self._on_step = on_step

    def on_step_end(self, arguments, state, *_, **__):
        self._on_step(state.global_step)


def _collate(rows):
    labels = torch.nn.utils.rnn.pad_sequence([torch.tensor(row["labels"]) for row in rows], True, -100)
    return {"input_features": torch.from_numpy(np.stack([row["input_features"] for row in rows])), "labels": labels}


def fine_tune(model, dataset, *, steps, precision, seed, on_step):
    """Return the merged model. `on_step` takes the number of steps done."""
    set_seed(seed)
    model = get_peft_model(model, create_lora_config())
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = Seq2SeqTrainingArguments(
            output_directory,
            max_steps=steps,
            per_device_train_batch_size=BATCH_SIZE,
            learning_rate=1e-3,
            warmup_steps=steps // 10,
            bf16=precision == "bf16",
            use_cpu=model.device.type == "cpu",
            seed=seed,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            remove_unused_columns=False,
            dataloader_drop_last=True,
            label_names=["labels"],
        )
        Seq2SeqTrainer(model, arguments, _collate, dataset, callbacks=[_StepCallback(on_step)]).train()
        model.save_pretrained(output_directory)
    return model.merge_and_unload().eval()


def transcribe(model, features, max_new_tokens, batch_size=BATCH_SIZE, **options):
    """Return the tokens from greedy decoding of each of `features`."""
    batches = torch.from_numpy(np.stack(features)).to(model.device, model.dtype).split(batch_size)
    return [row for batch in batches for row in model.generate(batch, max_new_tokens=max_new_tokens, **options)]
