"""Whisper's text to tokens and back, and the prefix that training and decoding share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from transformers import WhisperTokenizer

GenerationConfig = Mapping[str, Any]
"""The contents of generation_config.json."""


class Tokenizer:
    """The tokenizer of the checkpoint in `directory`."""

    def __init__(self, directory: Path) -> None:
        self.pretrained = WhisperTokenizer.from_pretrained(directory, local_files_only=True)

    def encode(self, text: str, prefix: str = " ") -> list[int]:
        """Tokenise a transcript as Whisper writes it, after `prefix`. Text that looks like a control token is text."""
        return self.pretrained.encode(prefix + text, add_special_tokens=False, split_special_tokens=True)

    def decode(self, tokens: Sequence[int]) -> str:
        options: dict[str, Any] = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self.pretrained.decode(list(tokens), **options)).strip()


def get_prefix(config: GenerationConfig, language: str) -> list[int]:
    """Return the tokens before the text. English-only checkpoints take no language or task."""
    task = []
    if config["is_multilingual"]:
        task = [config["lang_to_id"][f"<|{language}|>"], config["task_to_id"]["transcribe"]]
    return [config["decoder_start_token_id"], *task, config["no_timestamps_token_id"]]


def get_end_token(config: GenerationConfig) -> int:
    """Return the end-of-text token."""
    end_token = config["eos_token_id"]
    return end_token if isinstance(end_token, int) else end_token[0]
