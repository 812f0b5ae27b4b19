import os
import tempfile

import pytest
from support.aws import MOCK_ENVIRONMENT, list_used_instance_types


@pytest.fixture(scope="session")
def botocore_loader():
    """One loader for all boto3 sessions, each of which would otherwise parse the EC2 service model again."""
    from botocore.loaders import create_loader

    return create_loader()


@pytest.fixture
def aws_environment(tmp_path, monkeypatch, botocore_loader):
    """Fake credentials, and a private home directory and bootstrap cache."""
    import boto3
    from ray.autoscaler._private import providers
    from ray.autoscaler._private.aws import utils

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (MOCK_ENVIRONMENT | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path), "no_proxy": "*"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("botocore.session.create_loader", lambda _: botocore_loader)
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    monkeypatch.setattr(providers, "_provider_instances", {})
    utils.resource_cache.cache_clear()
    utils.client_cache.cache_clear()


@pytest.fixture
def moto_environment(aws_environment, monkeypatch):
    """`aws_environment`, with moto's catalogues reduced to what the tests use."""
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    monkeypatch.setattr("moto.ec2.models.InstanceTypeBackend.instance_types", list_used_instance_types())
