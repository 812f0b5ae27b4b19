"""Presenting results as prose (`text`), tables (`tables`) and HTML pages (`html`)."""

from typing import Literal

# Defined here so that the command line can declare its options without importing pandas.
OutputFormat = Literal["table", "json", "csv", "markdown", "latex"]
