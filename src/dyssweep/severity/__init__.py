"""Weakly supervised classification of speakers as low or high severity: a grouping for research, not a diagnosis."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use, so that importing this package is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
