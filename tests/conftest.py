import os

import pytest
from hypothesis import settings
from support.builders import TINY_MODEL

from dyssweep.hub import load_model_info
from dyssweep.runtime.environment import get_mlflow_environment

os.environ.update(get_mlflow_environment())  # before any test imports MLflow's client

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run tests that share an expensive fixture in one process: those of one file, and all end-to-end tests."""
    for item in items:
        group = "launches" if item.path.parent.name == "end_to_end" else f"{item.path.parent.name}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def tiny_model_directory():
    return load_model_info(TINY_MODEL).checkpoint.download()
