"""Error analysis by phoneme and word position, and the selection of prompts that cover failing phonemes."""

from typing import Literal

# Defined here so that the command line can declare its options without importing pandas.
Unit = Literal["phoneme", "character"]
ErrorTableName = Literal["patterns", "words", "counts"]
