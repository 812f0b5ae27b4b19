"""Checkpoints of each family with random weights, small enough to train in a moment."""

import json

import tokenizers
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

LETTERS = "etaonihsrdlumwcfgypbvk'xjqz"


def write_whisper(directory, *, languages=("en", "de"), multilingual=True, **config):
    """Save a Whisper whose tokens are single bytes. Each extra language shifts the later ids, as in large-v3."""
    control_tokens = [
        "endoftext",
        "startoftranscript",
        *languages,
        "translate",
        "transcribe",
        "startofprev",
        "notimestamps",
    ]
    tokens = [*sorted(ByteLevel.alphabet()), *(f"<|{name}|>" for name in control_tokens)]
    ids = {token: token_id for token_id, token in enumerate(tokens)}
    tokenizer = transformers.WhisperTokenizer(vocab=ids, merges=[], extra_special_tokens=tokens[257:])
    special_token_ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 256) | {
        "decoder_start_token_id": 257
    }
    sizes = {"layers": 2, "attention_heads": 1, "ffn_dim": 32}
    config = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()} | config
    config |= {"init_std": 0.5, "tie_word_embeddings": False}  # otherwise it ignores its input
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(**config, **special_token_ids, d_model=16, vocab_size=len(ids))
    )
    language_settings = {
        "lang_to_id": {f"<|{name}|>": ids[f"<|{name}|>"] for name in languages},
        "task_to_id": {name: ids[f"<|{name}|>"] for name in ("translate", "transcribe")},
    }
    model.generation_config = transformers.GenerationConfig(
        **special_token_ids,
        **(language_settings if multilingual else {}),
        is_multilingual=multilingual,
        no_timestamps_token_id=ids["<|notimestamps|>"],
        suppress_tokens=[token_id for token, token_id in ids.items() if token_id != 256 and token not in f"Ġ{LETTERS}"],
        begin_suppress_tokens=[256],
    )
    model.save_pretrained(directory)
    extractor = transformers.WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
    transformers.WhisperProcessor(extractor, tokenizer).save_pretrained(directory)
    return directory


def write_ctc(directory, *, model_type="wav2vec2", letters=None, do_normalize=True, **config):
    """Save a CTC model with masking, layer drop and dropout enabled, as in the published checkpoints."""
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *(letters or LETTERS.upper())]
    (directory / "vocab.json").write_text(json.dumps({token: token_id for token_id, token in enumerate(tokens)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(directory / "vocab.json")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
    torch.manual_seed(0)
    model = transformers.AutoModelForCTC.from_config(
        transformers.AutoConfig.for_model(model_type, **sizes, **config, vocab_size=len(tokens), initializer_range=0.2)
    )
    model.save_pretrained(directory)
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=do_normalize)
    transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(directory)
    return directory


def write_parakeet(directory, **config):
    """Save a Parakeet with a few subword tokens, and with layer drop and dropout enabled as in the published one."""
    merges = [*(("▁", letter) for letter in "acinos"), ("l", "l"), ("h", "e"), ("▁i", "t"), ("▁n", "o"), ("▁", "he")]
    tokens = ["<unk>", *map("".join, merges), "▁", *LETTERS]
    backend = tokenizers.Tokenizer(
        tokenizers.models.BPE({token: token_id for token_id, token in enumerate(tokens)}, merges, unk_token="<unk>")
    )
    backend.pre_tokenizer, backend.decoder = tokenizers.pre_tokenizers.Metaspace(), tokenizers.decoders.Metaspace()
    tokenizer = transformers.ParakeetTokenizer(tokenizer_object=backend, unk_token="<unk>", pad_token="<pad>")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"subsampling_conv_channels": 4, "initializer_range": 0.2}
    torch.manual_seed(0)
    model = transformers.ParakeetForCTC(
        transformers.ParakeetCTCConfig(
            encoder_config=sizes | config,
            vocab_size=len(tokenizer),
            pad_token_id=tokenizer.pad_token_id,
            ctc_loss_reduction="sum",
            initializer_range=0.2,
        )
    )
    for name, weight in model.state_dict().items():
        if ".conv.norm." in name and weight.is_floating_point():  # a new batch norm is the identity
            weight.uniform_(0.5, 1.5)
    model.save_pretrained(directory)
    transformers.ParakeetProcessor(transformers.ParakeetFeatureExtractor(), tokenizer).save_pretrained(directory)
    return directory
