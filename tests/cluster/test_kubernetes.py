"""The KubeRay example and its Dockerfile. No image is built, and no Kubernetes cluster is used."""

import os
import re
import shlex
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft4Validator
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

from dyssweep.cluster.head.capacity import ClusterCapacity, NodeGroup, parse_node_groups
from dyssweep.config.models import ResourceSettings
from dyssweep.runtime.resources import ResourceRequest

REPOSITORY = Path(__file__).parents[2]
DOCKERFILE = (REPOSITORY / "kubernetes/Dockerfile").read_text()


@pytest.fixture
def manifests():
    documents = yaml.safe_load_all((REPOSITORY / "kubernetes/raycluster.yaml").read_text())
    return {document["kind"]: document for document in documents}


def forbid_unknown_fields(schema):
    """Make `schema` reject the fields that it does not list, as `kubectl apply` does."""
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    for child in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        forbid_unknown_fields(child)


@pytest.mark.skipif("KUBERAY_CRD" not in os.environ, reason="KUBERAY_CRD must name KubeRay's ray.io_rayclusters.yaml")
def test_ray_cluster_matches_the_crd_schema(manifests):
    ray_cluster = manifests["RayCluster"]
    crd_spec = yaml.load(Path(os.environ["KUBERAY_CRD"]).read_text(), yaml.CSafeLoader)["spec"]
    versions = {f"{crd_spec['group']}/{version['name']}": version for version in crd_spec["versions"]}
    schema = versions[ray_cluster["apiVersion"]]["schema"]["openAPIV3Schema"]
    forbid_unknown_fields(schema)
    validator = Draft4Validator(schema)
    validator.validate(ray_cluster)

    ray_cluster["spec"]["workerGroupSpecs"][0]["template"]["spec"]["containers"][0]["resource"] = {}
    assert not validator.is_valid(ray_cluster)


def test_autoscaler_offers_eight_gpus_before_any_worker_is_up(manifests):
    ray_cluster = manifests["RayCluster"]
    ray_cluster["metadata"]["namespace"] = "default"
    config = _derive_autoscaling_config_from_ray_cr(ray_cluster)
    assert config["available_node_types"][config["head_node_type"]]["resources"]["CPU"] == 0
    capacity = ClusterCapacity([NodeGroup({"memory": 1e9})], parse_node_groups(config))
    allocation = capacity.allocate_workers(ResourceRequest(ResourceSettings(), 10**10))
    assert (allocation.workers, allocation.gpus) == (8, 1)


def test_manifests_agree_with_the_image(manifests):
    spec = manifests["RayCluster"]["spec"]
    requirements = (REPOSITORY / "scripts/node-requirements.txt").read_text()
    assert spec["rayVersion"] == re.search(r"(?m)^ray(?:\[.*\])?==(.+)$", requirements)[1]
    assert spec["authOptions"] == {"mode": "token"}
    head_pod = spec["headGroupSpec"]["template"]["spec"]
    [volume] = head_pod["volumes"]
    assert volume["persistentVolumeClaim"]["claimName"] == manifests["PersistentVolumeClaim"]["metadata"]["name"]
    [mount] = head_pod["containers"][0]["volumeMounts"]
    assert mount["mountPath"] == re.search(r"HOME=(\S+)", DOCKERFILE)[1] + "/.dyssweep"


def test_dockerfile_copies_the_files_that_node_setup_reads():
    build_context = REPOSITORY / shlex.split(re.search(r"docker build .*", DOCKERFILE)[0])[-1]
    sources_by_target = {target: source for source, target in re.findall(r"(?m)^COPY (\S+) (\S+)$", DOCKERFILE)}
    script = Path(re.search(r"sh (\S+) install", DOCKERFILE)[1])
    assert sources_by_target.keys() == {str(script), str(script.with_name("requirements.txt"))}
    assert all((build_context / source).is_file() for source in sources_by_target.values())
    assert f"PATH={script.parent}/.venv/bin:" in DOCKERFILE
