"""Prose about results: the summary, the methods paragraph, and number formatting."""
