"""Every use of Ray that no public interface provides. `tests/cluster/test_ray_internals.py` checks each against Ray.

A job's entry point imports this module before it has checked the node's packages, so each function imports its own.
"""

import logging
import os
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import psutil

logger = logging.getLogger(__name__)

# The dashboard has no status code of its own for these two errors, so they are recognised by the response's text.
FILE_NOT_FOUND_TEXT = "A file is not found"
DUPLICATE_JOB_TEXT = "already exists"

_KUBERNETES_NAMESPACE_PATH = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CONFIG_OPTION = "--autoscaling-config="


def link_into_log_directory(directory: Path) -> None:
    """Make the dashboard's log API serve the files in `directory`, as `{directory.name}/{file name}`, until Ray stops.

    The log API is the dashboard's only way to return a file, and it deliberately follows symbolic links. The files are
    not written to the log directory itself, which a reboot deletes and a log collector may copy elsewhere.
    """
    import ray

    context = ray.get_runtime_context()
    link = Path(context.get_temp_dir(), context.get_session_name(), "logs", directory.name)
    link.unlink(missing_ok=True)
    link.symlink_to(directory)


@cache
def load_autoscaling_config() -> dict[str, Any]:
    """Return the config of the head's autoscaler, or an empty one. No API returns it, so its source is read."""
    import yaml

    monitor = _find_autoscaler_process()
    if monitor:
        for argument in monitor.info["cmdline"]:
            if argument.startswith(_CONFIG_OPTION):
                path = Path(argument.removeprefix(_CONFIG_OPTION)).expanduser()
                return yaml.safe_load(Path(monitor.cwd(), path).read_bytes())
        return {}
    kuberay_cluster_name = os.environ.get("RAY_CLUSTER_NAME")  # KubeRay runs its autoscaler in another container
    if kuberay_cluster_name:
        try:
            from ray.autoscaler._private.kuberay.autoscaling_config import AutoscalingConfigProducer

            return AutoscalingConfigProducer(kuberay_cluster_name, _KUBERNETES_NAMESPACE_PATH.read_text())()
        except OSError:
            logger.warning("Could not read KubeRay's autoscaling config. Only live nodes are counted.", exc_info=True)
    return {}


def get_node_provider(provider_config: dict[str, Any], cluster_name: str) -> Any:
    """Return the `NodeProvider` that Ray's commands use for a cluster file. `tests/cluster/aws` checks this."""
    from ray.autoscaler._private.providers import _get_node_provider

    return _get_node_provider(provider_config, cluster_name)


def load_aws_node_provider_class() -> Any:
    """Return Ray's `NodeProvider` for AWS. `tests/hosts/test_aws.py` checks how Ray's commands call a subclass."""
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider

    return AWSNodeProvider


def _find_autoscaler_process() -> "psutil.Process | None":
    import psutil
    import ray

    gcs_option = f"--gcs-address={ray.get_runtime_context().gcs_address}"
    for process in psutil.process_iter(["cmdline"]):
        arguments = process.info["cmdline"] or ()
        is_autoscaler = any(argument.endswith("monitor.py") and "autoscaler" in argument for argument in arguments)
        if is_autoscaler and gcs_option in arguments:
            return process
    return None
