"""The sweep file: its settings, loading and validation, arm overrides and search spaces."""
