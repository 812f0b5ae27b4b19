import pytest
from support.plans import use_fast_io


@pytest.fixture(scope="module", autouse=True)
def fast_io():
    with use_fast_io():
        yield
