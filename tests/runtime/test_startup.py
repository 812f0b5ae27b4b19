import subprocess
import sys
import time

import pytest

from dyssweep.errors import ExecutionError
from dyssweep.runtime.local_ray import create_trial_limiter


def test_trial_limiter_times_out_only_before_the_first_worker_starts():
    idle_limiter = create_trial_limiter(3, timeout_seconds=0.2)
    started_limiter = create_trial_limiter(3, timeout_seconds=0.2)
    assert idle_limiter(is_waiting=True) == 3
    assert started_limiter(is_waiting=False) == 3
    time.sleep(0.3)
    assert started_limiter(is_waiting=True) == 3
    with pytest.raises(ExecutionError, match="No Ray worker started"):
        idle_limiter(is_waiting=True)


@pytest.mark.parametrize(
    ("module", "excluded_modules"),
    [
        ("dyssweep.runtime.driver_process", {"numpy", "pydantic"}),
        ("dyssweep.api", {"pandas", "requests", "scipy", "ray", "torch"}),
        ("dyssweep.execution.tuner", {"scipy", "mlflow", "torch"}),
    ],
)
def test_startup_modules_avoid_slow_imports(module, excluded_modules):
    script = f"import sys, {module}; print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not excluded_modules.intersection(imported_modules)
