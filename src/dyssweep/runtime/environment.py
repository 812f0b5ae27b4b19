"""The environment variables that stop Ray and MLflow from contacting other hosts. Every start of either uses them."""

import os
import site
from collections.abc import Mapping
from pathlib import Path


def create_ray_environment(scratch_directory: Path) -> dict[str, str]:
    """Create a home directory for a single-machine Ray, and return the environment of the process that starts it.

    Ray queries three cloud metadata services unless `~/ray_bootstrap_config.yaml` exists, and no setting disables
    that. A separate home directory holds that file, and keeps Ray's authentication token out of the user's.

    Args:
        scratch_directory: An existing directory, which becomes `TMPDIR` and the parent of `HOME`.
    """
    home_directory = scratch_directory / "home"
    home_directory.mkdir()
    (home_directory / "ray_bootstrap_config.yaml").write_text("{}\n")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "TUNE_"))}
    return inherited | {
        "HOME": str(home_directory),
        "PYTHONUSERBASE": site.getuserbase(),
        "TRITON_HOME": os.environ.get("TRITON_HOME", str(Path.home())),  # keeps the cache of compiled GPU kernels
        "TMPDIR": str(scratch_directory),
        "HF_HUB_OFFLINE": "1",  # workers receive the model's local directory
        "RAY_AUTH_MODE": "token",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds Ray to loopback, on Linux too
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled:",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "no_proxy": "*",
    }


def get_mlflow_environment(inherited: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Return `inherited` with the telemetry and optional services of an MLflow client or server disabled."""
    return dict(inherited) | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",
    }
