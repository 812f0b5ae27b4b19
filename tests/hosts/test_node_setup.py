"""`node.sh install` on a host that has only the system's Python, and no route to a package index."""

import io
import json
import platform
import shutil
import zipfile
from importlib.metadata import version
from pathlib import Path

from hosts.distributions import write_python_download, write_wheels
from hosts.network import HOME, REPOSITORY, Network
from packaging.utils import canonicalize_name

from dyssweep.cluster.payload import build_code_archive
from dyssweep.cluster.versions import format_node_requirements, get_launcher_versions

MIRROR = "/mnt/mirror"
NODE_DIRECTORY = f"{HOME}/.dyssweep/node"
NODE_SCRIPT = f"PATH=/usr/bin:/bin sh {NODE_DIRECTORY}/node.sh"
INSTALL_COMMAND = f"WHEEL_DIRECTORY={MIRROR} UV_PYTHON_DOWNLOADS_JSON_URL={MIRROR}/downloads.json {NODE_SCRIPT} install"
INSPECTION_SCRIPT = """
import json, platform, sys
from importlib.metadata import distributions

versions = {distribution.name: distribution.version for distribution in distributions()}  # before Ray adds its own

import boto3, ray.dashboard.modules.job.job_head
import dyssweep.cluster.head.driver, dyssweep.engine.whisper.model, dyssweep.search.optuna_sampler
import dyssweep.training.worker
from dyssweep.augment.external import validate_arguments

validate_arguments("TimeStretch", {})
print(json.dumps([platform.python_version(), sys.base_prefix, dyssweep.__file__, versions]))
"""


def test_bare_host_installs_the_launchers_python_and_only_run_time_packages(tmp_path):
    with Network(tmp_path) as network:
        host = network.worker1
        mirror_directory = host.disk / "mirror"
        write_wheels(mirror_directory, MIRROR)
        write_python_download(mirror_directory, MIRROR)
        node_directory = host.home / ".dyssweep/node"
        node_directory.mkdir(parents=True)
        shutil.copy(REPOSITORY / "scripts/node.sh", node_directory)
        requirements_path = node_directory / "requirements.txt"

        requirements_path.write_text(f"{format_node_requirements()}absent==1\n")
        assert "absent" in host.run(INSTALL_COMMAND, exit_code=1).stderr
        requirements_path.write_text(format_node_requirements())
        host.run(INSTALL_COMMAND)

        zipfile.ZipFile(io.BytesIO(build_code_archive())).extractall(host.home / "code")
        (host.home / "code/inspect_node.py").write_text(INSPECTION_SCRIPT)
        output = host.run(f"{NODE_SCRIPT} python code/inspect_node.py").stdout
        python_version, python_prefix, package_path, versions = json.loads(output.splitlines()[-1])
        assert python_version == platform.python_version()
        assert python_prefix.startswith((f"{NODE_DIRECTORY}/python/", "/usr"))
        assert package_path.startswith(f"{HOME}/code/")
        assert versions == {name: version(name) for name in versions}
        names = set(map(canonicalize_name, versions))
        assert get_launcher_versions().keys() <= names
        assert names.isdisjoint(
            {"mlflow", "plotly", "pytest", "mypy", "ruff", "moto", "playwright", "hypothesis", "uv"}
        )
        assert host.run("PATH=/usr/bin:/bin; . ~/.bashrc; type -p ray").stdout == f"{NODE_DIRECTORY}/.venv/bin/ray\n"

        host.run(f"{NODE_SCRIPT} install")  # with no mirror, this passes only if it installs nothing
        assert len((host.home / ".bashrc").read_text().split("export")) == 2

        host.run(f"PYTHON=/usr/bin/python3 {INSTALL_COMMAND}")
        assert (node_directory / ".venv/bin/python").resolve().parent == Path("/usr/bin")
        host.run(f"PYTHON=/usr/bin/python3 {NODE_SCRIPT} install")
