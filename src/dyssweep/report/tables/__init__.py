"""Tabular output for terminals, Markdown, LaTeX, CSV and JSON."""
