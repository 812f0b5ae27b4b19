"""Validating the parts of an AWS cluster file that dyssweep's provider reads."""

import re
from collections.abc import Mapping
from ipaddress import IPv4Network
from typing import Any

from pydantic import BaseModel

from dyssweep.common.validation import validate_config
from dyssweep.errors import ConfigError

_CLUSTER_NAME = re.compile(r"[A-Za-z][A-Za-z0-9-]{0,63}")
"""The characters of a CloudFormation stack's name, and a length that leaves room for the suffixes of IAM names."""
_MIN_SSH_PREFIX_LENGTH = 16
_NETWORK_KEYS = ("SecurityGroupIds", "NetworkInterfaces")
_PROFILE_KEYS = ("IamInstanceProfile",)


class AwsProviderSettings(BaseModel, str_min_length=1):
    """The `provider` section of a cluster file. Ray reads its other keys.

    Attributes:
        region: The AWS region.
        ssh_source: The addresses from which SSH is allowed. The default is this machine's public address.
        aws_credentials: Ray's arguments for boto3, in place of boto3's own search for credentials.
    """

    region: str
    ssh_source: IPv4Network | None = None
    aws_credentials: dict[str, str] = {}


def parse_provider_settings(provider_config: Mapping[str, Any], cluster_name: object) -> AwsProviderSettings:
    """Validate a cluster file's `provider` section and `cluster_name`.

    Raises:
        ConfigError: A value is invalid.
    """
    if not (isinstance(cluster_name, str) and _CLUSTER_NAME.fullmatch(cluster_name)):
        raise ConfigError(
            f"cluster_name: {cluster_name!r} cannot name a CloudFormation stack. Use up to 64 ASCII letters, digits "
            "and hyphens, starting with a letter."
        )
    settings = validate_config(AwsProviderSettings, provider_config, ("provider",))
    if settings.ssh_source and settings.ssh_source.prefixlen < _MIN_SSH_PREFIX_LENGTH:
        raise ConfigError(
            f"provider.ssh_source: {settings.ssh_source} is wider than /{_MIN_SSH_PREFIX_LENGTH}. Narrow it, or remove "
            "it to allow only this machine's public address."
        )
    return settings


def validate_cluster_config(config: Mapping[str, Any]) -> None:
    """Raise a `ConfigError` for a cluster file whose nodes could not be started or reached."""
    provider_config, auth_config = config["provider"], config["auth"]
    settings = parse_provider_settings(provider_config, config["cluster_name"])
    if "security_group" in provider_config:
        raise ConfigError(
            "provider.security_group: Ray opens such a group to SSH from every address. Remove it, and set "
            "provider.ssh_source or each node type's SecurityGroupIds."
        )
    node_configs = {name: node_type["node_config"] for name, node_type in config["available_node_types"].items()}
    required_keys = [("KeyName", "UserData")] if "ssh_private_key" in auth_config else []
    for keys in (_NETWORK_KEYS, _PROFILE_KEYS, *required_keys):
        missing_names = [name for name, node_config in node_configs.items() if not node_config.keys() & keys]
        if missing_names and (keys in required_keys or len(missing_names) < len(node_configs)):
            cause = "auth.ssh_private_key is set" if keys in required_keys else "another node type sets it"
            raise ConfigError(f"available_node_types.{missing_names[0]}.node_config needs {keys[0]}, because {cause}.")
    is_direct_and_private = provider_config.get("use_internal_ips") and "ssh_proxy_command" not in auth_config
    if (
        is_direct_and_private
        and not settings.ssh_source
        and needs_security_group(node_configs[config["head_node_type"]])
    ):
        raise ConfigError(
            "provider.use_internal_ips is set, so SSH does not come from this machine's public address. Set "
            "provider.ssh_source to its private address or range, such as 10.1.0.0/16."
        )


def needs_security_group(node_config: Mapping[str, Any]) -> bool:
    """Return whether `node_config` leaves its security group to the provider."""
    return not node_config.keys() & _NETWORK_KEYS
