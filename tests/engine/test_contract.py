"""What every family and method must do, with stock transformers and peft as the oracle."""

import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from support.engine import DEVICE, compute_loss_and_gradients, train_runs, train_single
from support.small_models import LETTERS, write_ctc, write_parakeet, write_whisper
from transformers import AutoModelForCTC, AutoProcessor, WhisperForConditionalGeneration, pipeline

import dyssweep
from dyssweep.config.compatibility import validate_language_for_model
from dyssweep.config.models import AdapterSettings, ScoringSettings
from dyssweep.engine.adapter import Adapter, AdapterSpec
from dyssweep.engine.base import DecodeRequest, Example, TargetText
from dyssweep.engine.decode_options import DecodeOptions
from dyssweep.engine.pack import AdapterPack
from dyssweep.engine.registry import load_recognizer
from dyssweep.exporting.inference import write_merged_model
from dyssweep.hub import load_model_info
from dyssweep.storage.records import ADAPTER_CARD_FILE, AdapterMetadata

FAMILIES = {"whisper": (write_whisper, "de"), "wav2vec2": (write_ctc, "en"), "parakeet": (write_parakeet, "en")}
VARIANTS = {
    "turbo": (partial(write_whisper, num_mel_bins=128, decoder_layers=1, languages=("en", "de", "yue")), "yue"),
    "english-only": (partial(write_whisper, multilingual=False), "en"),
    "pre-norm": (partial(write_ctc, feat_extract_norm="layer", do_stable_layer_norm=True, letters=LETTERS), "en"),
    "hubert": (partial(write_ctc, model_type="hubert", do_normalize=False), "en"),
}
METHODS = ["lora", "rslora", "dora", "full"]
TEXTS = ["hello", "it's a"]
CLIPS = [np.random.default_rng(size).normal(0.05, 0.1, size).astype(np.float32) for size in (6_000, 9_000)]
TOKENS_PER_SECOND = 0.1  # so that a random Whisper stops at 13


@dataclass
class EngineModel:
    """A checkpoint, as the engine runs it."""

    directory: Path
    language: str

    def __post_init__(self):
        self.model = load_recognizer(self.directory, DEVICE)
        self.is_whisper = self.model.config["model_type"] == "whisper"

    def create_config(self, method, part="both", targets=("attention", "mlp"), dropout=0):
        settings = AdapterSettings(method=method, part=part, targets=targets, rank=4, alpha=8, dropout=dropout)
        config = self.model.create_adapter_config(AdapterSpec(**settings.model_dump(exclude={"strength"})))
        return config | {"base_model_name_or_path": str(self.directory)}

    def create_adapter(self, config, seed=0):
        return Adapter.create(config, self.model.weights, seed)

    def create_examples(self, dtype=None):
        clips = self.model.extract_features(CLIPS)
        tokens = [self.model.encode_text(TargetText(text, text), self.language) for text in TEXTS]
        paddings = self.model.compute_padding_caches(clips, dtype) if dtype else [None] * len(clips)
        return list(map(Example, clips, tokens, paddings))

    def train(self, adapter, steps, dtype=torch.float32, learning_rate=1e-2):
        batches = [self.create_examples(dtype)] * steps
        return train_single(self.model, adapter, batches, learning_rate, self.language, dtype)

    def decode(self, *adapters):
        pack = AdapterPack(adapters, self.model.weights) if adapters else None
        clips = self.model.extract_features(CLIPS)
        requests = [DecodeRequest(clip, index) for index in range(len(adapters) or 1) for clip in clips]
        return list(
            self.model.decode(requests, pack, self.language, DecodeOptions(tokens_per_second=TOKENS_PER_SECOND))
        )

    def transcribe(self, *adapters):
        return [transcript.text for transcript in self.decode(*adapters)]


class StockModel:
    """The same checkpoint in transformers and peft, one clip at a time."""

    def __init__(self, subject, adapter_directory=None):
        self.is_whisper, self.processor = subject.is_whisper, AutoProcessor.from_pretrained(subject.directory)
        model = (WhisperForConditionalGeneration if self.is_whisper else AutoModelForCTC).from_pretrained(
            subject.directory
        )
        multilingual = self.is_whisper and model.generation_config.is_multilingual
        self.task = {"language": subject.language, "task": "transcribe"} if multilingual else {}
        self.model = (
            PeftModel.from_pretrained(model, adapter_directory, is_trainable=True) if adapter_directory else model
        )
        self.model.eval()

    def extract_features(self, samples):
        return self.processor.feature_extractor(samples, sampling_rate=16000, return_tensors="pt")

    @torch.no_grad()
    def transcribe(self):
        if self.model.config.model_type == "parakeet_ctc":  # `generate` masks a last frame that is only padding
            return [self.processor.decode(self.model.generate(**self.extract_features(clip))[0]) for clip in CLIPS]
        if not self.is_whisper:
            return [
                self.processor.decode(self.model(**self.extract_features(clip)).logits[0].argmax(-1)) for clip in CLIPS
            ]
        token_rows = (
            self.model.generate(**self.extract_features(clip), **self.task, max_new_tokens=13)[0] for clip in CLIPS
        )
        return [self.processor.decode(tokens, skip_special_tokens=True).strip() for tokens in token_rows]

    def compute_loss(self):
        sums, counts = zip(
            *map(self.compute_whisper_loss if self.is_whisper else self.compute_ctc_loss, CLIPS, TEXTS), strict=True
        )
        return sum(sums) / sum(counts)

    def compute_whisper_loss(self, clip, text):
        start = ["startoftranscript", *self.task.values(), "notimestamps"]
        target = "".join(f"<|{name}|>" for name in start) + f" {text}<|endoftext|>"
        tokens = self.processor.tokenizer(target, add_special_tokens=False, return_tensors="pt").input_ids
        labels = tokens[:, 1:].clone()
        labels[:, : len(start) - 1] = -100
        count = (labels >= 0).sum()
        return count * self.model(
            **self.extract_features(clip), decoder_input_ids=tokens[:, :-1], labels=labels
        ).loss, count

    def compute_ctc_loss(self, clip, text):
        tokenizer = self.processor.tokenizer
        labels = tokenizer(text.upper() if "E" in tokenizer.get_vocab() else text, return_tensors="pt").input_ids
        return self.model(**self.extract_features(clip), labels=labels).loss, labels.numel()


@dataclass
class TrainedAdapter:
    subject: EngineModel
    adapter: Adapter
    losses: list[float]
    directory: Path


def parametrize_subject(*names):
    return pytest.mark.parametrize("subject", names, indirect=True)


@pytest.fixture(scope="module")
def subjects(tmp_path_factory):
    writers = (FAMILIES | VARIANTS).items()
    return {name: EngineModel(write(tmp_path_factory.mktemp(name)), language) for name, (write, language) in writers}


@pytest.fixture
def subject(request, subjects):
    return subjects[request.param]


@pytest.fixture(
    scope="module",
    params=[
        *(f"{family} {method}" for family in FAMILIES for method in METHODS),
        *(f"{variant} lora" for variant in VARIANTS),
        "hubert full",
    ],
)
def trained(request, subjects, tmp_path_factory):
    name, method = request.param.split()
    subject, directory = subjects[name], tmp_path_factory.mktemp("adapter")
    adapter, losses = subject.train(subject.create_adapter(subject.create_config(method)), 6)
    revision = load_model_info(str(subject.directory)).checkpoint.revision
    card = AdapterMetadata(revision=revision, language=subject.language, tokens_per_second=TOKENS_PER_SECOND)
    for file, content in (adapter.to_files() | {ADAPTER_CARD_FILE: card.model_dump_json().encode()}).items():
        (directory / file).write_bytes(content)
    return TrainedAdapter(subject, adapter, losses, directory)


def get_peft_weights(model):
    weights = get_peft_model_state_dict(model, save_embedding_layers=False)
    return {name.removeprefix("base_model.model."): weight for name, weight in weights.items()}


def assert_same(actual, expected, atol=0):
    torch.testing.assert_close(dict(actual), dict(expected), rtol=0, atol=atol)


@parametrize_subject(*FAMILIES, *VARIANTS)
def test_untrained_transcripts_equal_stock(subject):
    transcripts = subject.transcribe()
    assert transcripts[0] != transcripts[1]
    assert transcripts == StockModel(subject).transcribe()


def test_training_lowers_loss_and_is_deterministic(trained):
    adapter, losses = trained.subject.train(trained.subject.create_adapter(trained.adapter.config), 6)
    assert losses[-1] < 0.95 * losses[0]
    if DEVICE == "cpu":
        assert losses == trained.losses
        assert_same(adapter.weights, trained.adapter.weights)


def test_the_adapter_has_the_same_loss_gradients_and_transcripts_in_stock_peft(trained):
    subject, stock = trained.subject, StockModel(trained.subject, trained.directory)
    assert_same(get_peft_weights(stock.model), trained.adapter.weights)
    loss, gradients = compute_loss_and_gradients(
        subject.model, trained.adapter, subject.create_examples(), subject.language
    )
    expected_loss = stock.compute_loss()
    assert loss == pytest.approx(expected_loss.item(), rel=1e-4)
    expected_loss.backward()
    with torch.no_grad():  # so that PEFT names the gradients as it does the weights
        for parameter in stock.model.parameters():
            if parameter.requires_grad:
                parameter.copy_(parameter.grad)
    for name, expected in get_peft_weights(stock.model).items():
        assert (gradients[name] - expected).norm() <= 2e-3 * expected.norm() + 1e-6, name
    stock = StockModel(subject, trained.directory)
    assert subject.transcribe(trained.adapter) == stock.transcribe() != subject.transcribe()


def test_merged_model_loads_without_peft_and_gives_same_transcripts(trained, tmp_path, monkeypatch):
    # The test signals are steady, so `transcribe` would not decode them.
    monkeypatch.setattr("dyssweep.exporting.transcription.has_speech", lambda samples: True)
    subject, merged = trained.subject, tmp_path / "merged"
    write_merged_model(
        subject.directory, {file.name: file.read_bytes() for file in trained.directory.iterdir()}, merged
    )
    expected = subject.transcribe(trained.adapter)

    stock = pipeline("automatic-speech-recognition", str(merged), device="cpu")
    limit = {"generate_kwargs": {"max_new_tokens": 13}} if subject.is_whisper else {}
    assert [stock(clip, **limit)["text"].strip() for clip in CLIPS] == expected
    audio = [tmp_path / f"{number}.wav" for number in range(len(CLIPS))]
    for path, clip in zip(audio, CLIPS, strict=True):
        soundfile.write(path, clip, 16000, "FLOAT")
    assert dyssweep.transcribe(merged, audio) == dyssweep.transcribe(trained.directory, audio) == expected
    validate_language_for_model(load_model_info(str(merged)), subject.language, ScoringSettings())
    for file in merged.iterdir():
        assert not file.name.startswith("adapter")
        assert str(tmp_path.parent).encode() not in file.read_bytes()


@parametrize_subject(*FAMILIES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
@pytest.mark.parametrize("method", METHODS)
def test_training_updates_every_adapter_weight_in_fp32_and_no_base_weight(subject, method, dtype):
    networks = [subject.model.get_network(network_dtype) for network_dtype in (torch.float32, dtype)]
    before = [{name: weight.clone() for name, weight in network.weights.items()} for network in networks]
    initial = subject.create_adapter(subject.create_config(method))
    adapter, _ = subject.train(initial, 2, dtype)
    assert {weight.dtype for weight in adapter.weights.values()} == {torch.float32}
    # Softmax is blind to a key's bias, so its gradient is only rounding.
    moving = [name for name in adapter.weights if not name.endswith("k_proj.bias")]
    assert [name for name in moving if (adapter.weights[name] - initial.weights[name]).abs().max() < 1e-4] == []
    for network, weights in zip(networks, before, strict=True):
        assert_same(network.weights, weights)


@parametrize_subject(*FAMILIES)
@pytest.mark.parametrize("method", METHODS)
def test_initial_weights_match_peft(subject, method):
    config = subject.create_config(method)
    actual = subject.create_adapter(config).weights
    expected = get_peft_weights(get_peft_model(StockModel(subject).model, LoraConfig(**config)))
    random_names = [name for name in expected if "lora_A" in name]
    if random_names:
        actual_values, expected_values = (
            torch.cat([weights.pop(name).flatten() for name in random_names]) for weights in (actual, expected)
        )
        assert actual_values.std().item() == pytest.approx(expected_values.std().item(), rel=0.1)
        assert actual_values.abs().max().item() == pytest.approx(expected_values.abs().max().item(), rel=0.02)
    assert_same(actual, expected, atol=1e-5)


def test_adapter_saved_by_peft_gives_the_same_transcripts(trained, tmp_path):
    """Released versions wrote their adapters with PEFT."""
    StockModel(trained.subject, trained.directory).model.save_pretrained(tmp_path, save_embedding_layers=False)
    adapter = Adapter.from_files({file.name: file.read_bytes() for file in tmp_path.iterdir()})
    assert trained.subject.transcribe(adapter) == trained.subject.transcribe(trained.adapter)


@parametrize_subject(*FAMILIES)
@pytest.mark.parametrize("change", [{"r": 2}, {"use_dora": True}, {"alpha_pattern": {"q_proj": 1}}])
def test_adapter_that_contradicts_its_config_is_refused(subject, change):
    adapter = subject.create_adapter(subject.create_config("lora"))
    with pytest.raises(dyssweep.DyssweepError, match="do not fit its configuration"):
        subject.transcribe(Adapter(adapter.config | change, adapter.weights))


@pytest.mark.parametrize(
    ("subject", "method", "part", "targets", "pattern", "count"),
    [
        ("whisper", "lora", "encoder", ["attention"], r"encoder\.layers\.\d\.self_attn\.", 2 * 4 * 2),
        ("whisper", "lora", "decoder", ["q_proj"], r"decoder\.layers\.\d\.(self|encoder)_attn\.q_proj", 2 * 2 * 2),
        ("whisper", "dora", "decoder", ["mlp"], r"decoder\.layers\.\d\.fc", 2 * 2 * 3),
        ("whisper", "full", "both", ["mlp"], r"encoder\.(conv|layer)", 4 + 2 * 15 + 2),
        ("wav2vec2", "lora", "encoder", ["attention"], r"encoder\.layers\.\d\.attention\.", 2 * 4 * 2),
        ("wav2vec2", "rslora", "both", ["fc1"], r"encoder\.layers\.\d\.feed_forward\.intermediate_dense", 2 * 2),
        ("wav2vec2", "full", "both", ["mlp"], r"feature_projection\.|encoder\.", 4 + 5 + 2 * 16),
        ("parakeet", "lora", "encoder", ["attention"], r"layers\.\d\.self_attn\.[qkvo]_proj", 2 * 4 * 2),
        ("parakeet", "lora", "both", ["fc2"], r"layers\.\d\.feed_forward[12]\.linear2", 2 * 2 * 2),
        ("parakeet", "full", "both", ["mlp"], r"layers\.\d\.(?!conv\.norm)", 2 * (9 + 8 + 6 + 10)),
    ],
    indirect=["subject"],
)
def test_adapter_targets_only_requested_modules(subject, method, part, targets, pattern, count):
    adapter, losses = subject.train(subject.create_adapter(subject.create_config(method, part, targets)), 2)
    assert [name for name in adapter.weights if not re.match(pattern, name.split(".", 1)[1])] == []
    assert len(adapter.weights) == count
    assert losses[1] < losses[0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
def test_warm_start_initializes_exact_weights(trained, dtype):
    initial_adapter = Adapter.from_files(trained.adapter.to_files())
    adapter, [loss] = trained.subject.train(initial_adapter, 1, dtype, learning_rate=1e-30)
    assert_same(adapter.weights, trained.adapter.weights, atol=1e-20)
    assert loss == pytest.approx(trained.losses[-1], rel=0.05)


@parametrize_subject(*FAMILIES, "pre-norm", "hubert")
def test_loss_of_a_clip_is_independent_of_its_batch(subject):
    examples, adapter = subject.create_examples(torch.float32), subject.create_adapter(subject.create_config("lora"))
    *separate_losses, batch_loss = (
        compute_loss_and_gradients(subject.model, adapter, batch, subject.language)[0]
        for batch in (examples[:1], examples[1:], examples)
    )
    label_counts = [len(example.tokens) + subject.is_whisper for example in examples]
    assert batch_loss == pytest.approx(np.average(separate_losses, weights=label_counts), rel=1e-4)


@parametrize_subject(*FAMILIES)
@pytest.mark.parametrize("method", ["rslora", "dora"])
def test_packed_adapters_equal_single_ones_and_divergence_is_isolated(subject, method):
    first, second = subject.create_examples(torch.float32)
    config = subject.create_config(method)
    runs = [
        (subject.create_adapter(config, seed), [batch] * 3, learning_rate)
        for seed, batch, learning_rate in [(0, [first, second], 1e-2), (1, [first] * 2, 1e38), (2, [second] * 2, 1e-3)]
    ]
    packed = train_runs(subject.model, runs, subject.language)
    assert [bool(divergence) for divergence in packed.divergences] == [False, True, False]
    assert "not finite at step 2" in packed.divergences[1]
    for index in (0, 2):
        _, losses = train_single(subject.model, *runs[index], subject.language)
        assert packed.losses[index] == pytest.approx(losses, rel=1e-3)
    adapters = [packed.pack.get_adapter(index) for index in (0, 2)]
    assert subject.transcribe(*adapters) == subject.transcribe(adapters[0]) + subject.transcribe(adapters[1])


@parametrize_subject(*FAMILIES)
def test_inference_batch_size_does_not_change_results(subject, monkeypatch):
    config = subject.create_config("lora")
    adapters = [subject.train(subject.create_adapter(config, seed), 2)[0] for seed in range(2)]

    def compute_results():
        examples = subject.create_examples(torch.float32)
        loss, _ = compute_loss_and_gradients(subject.model, adapters[0], examples, subject.language)
        return loss, [subject.transcribe(*adapters[:count]) for count in range(3)]

    expected_loss, expected_transcripts = compute_results()
    for module in ("ctc.model", "whisper.model", "whisper.decoding"):
        monkeypatch.setattr(f"dyssweep.engine.{module}.get_inference_batch_size", lambda _: 3)
    assert compute_results() == (pytest.approx(expected_loss, rel=1e-4), expected_transcripts)


@parametrize_subject(*FAMILIES)
@pytest.mark.parametrize("method", ["lora", "dora"])
def test_dropout_is_seeded_and_does_not_affect_base_model(subject, method):
    def get_losses(dropout):
        return subject.train(subject.create_adapter(subject.create_config(method, dropout=dropout)), 2)[1]

    with_dropout, without_dropout = get_losses(0.5), get_losses(0)
    assert with_dropout == pytest.approx(get_losses(0.5), rel=1e-5)
    assert with_dropout[0] == pytest.approx(without_dropout[0], rel=1e-4)
    assert with_dropout[1] != pytest.approx(without_dropout[1], rel=1e-4)


@parametrize_subject(*FAMILIES)
def test_non_finite_output_is_flagged_for_its_own_adapter_only(subject):
    adapter = subject.create_adapter(subject.create_config("lora"))
    broken = Adapter(adapter.config, {name: weight * math.nan for name, weight in adapter.weights.items()})
    transcripts = subject.decode(broken, adapter)
    assert [transcript.is_finite for transcript in transcripts] == [False, False, True, True]
    assert transcripts[2:] == subject.decode()
