"""Per-speaker speech recognition adapter sweeps on Ray Tune, with significance tests for small test sets.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that importing this package is quick.
"""

from functools import cache


@cache
def _attach_stub() -> tuple:
    # Deferred, because a cluster node imports this package in order to report which dependencies it lacks.
    import lazy_loader

    return lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    load_attribute, _, public_names = _attach_stub()
    return public_names if name == "__all__" else load_attribute(name)


def __dir__() -> list[str]:
    return list(__getattr__("__all__"))
