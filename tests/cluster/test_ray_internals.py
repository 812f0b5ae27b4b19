"""The contract with Ray's private interfaces. `tests/hosts/test_jobs_api.py` checks the parts that need a live head."""

import ast
import inspect
import re
from pathlib import Path

import ray

import dyssweep
from dyssweep.cluster import ray_internals

PRIVATE_NAME_PATTERN = re.compile(r"ray\.(.*\.)?(_[a-z]|experimental\b|dashboard\b)")


def iter_ray_names(tree):
    """Yield the qualified name of everything that a module imports or accesses from Ray, with keywords of calls."""
    imported_names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported_names |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            imported_names |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    names = list(imported_names.values())
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            names.append(ast.unparse(node))
        elif isinstance(node, ast.Call):
            names += [f"{ast.unparse(node.func)}.{keyword.arg}" for keyword in node.keywords]
    for name in names:
        root, dot, rest = name.partition(".")
        yield imported_names.get(root, root) + dot + rest


def test_only_ray_internals_uses_private_names_of_ray():
    paths = []
    for path in Path(dyssweep.__file__).parent.rglob("*.py"):
        source = path.read_text()
        has_ray_import = re.search(r"^\s*(from|import) ray\b", source, re.MULTILINE)
        if has_ray_import and any(map(PRIVATE_NAME_PATTERN.match, iter_ray_names(ast.parse(source)))):
            paths.append(path)
    assert paths == [Path(ray_internals.__file__)]


def test_kuberay_config_producer_takes_a_cluster_and_a_namespace():
    from ray.autoscaler._private.kuberay.autoscaling_config import AutoscalingConfigProducer

    inspect.signature(AutoscalingConfigProducer).bind("cluster", "namespace")
    inspect.signature(AutoscalingConfigProducer.__call__).bind("self")


def test_autoscaler_process_has_the_options_that_locate_its_config():
    services = (Path(ray.__file__).parent / "_private/services.py").read_text()
    start_monitor = services.partition("\ndef start_monitor(")[2].partition("\ndef ")[0]
    for text in ("monitor.py", "--gcs-address=", "--autoscaling-config="):
        assert text in start_monitor
