"""Who may reach a cluster by SSH: this user's key, and the security group's rule for this machine's address."""

import subprocess
from dataclasses import dataclass
from ipaddress import AddressValueError, IPv4Address, IPv4Network
from pathlib import Path
from typing import Any

import requests
from filelock import FileLock

from dyssweep.common.hashing import hash_bytes
from dyssweep.errors import ClusterError, DependencyError

PRIVATE_KEY_PATH = "~/.ssh/dyssweep-aws"
KEY_ID_LENGTH = 8
_ADDRESS_LOOKUP_URL = "https://checkip.amazonaws.com"
_ADDRESS_LOOKUP_TIMEOUT_SECONDS = 10
_SSH_PORT = 22
_RULE_DESCRIPTION = "Managed by dyssweep"


@dataclass(frozen=True)
class UserKey:
    """The public half of the SSH key at `PRIVATE_KEY_PATH`, in OpenSSH's format and without its comment."""

    public_key: str

    @property
    def id(self) -> str:
        """The suffix that separates this user's clusters from other users' clusters of the same name."""
        return hash_bytes(self.public_key.encode())[:KEY_ID_LENGTH]


def load_user_key() -> UserKey:
    """Return this user's key, which is generated on first use.

    Raises:
        DependencyError: `ssh-keygen` is not installed.
        ClusterError: The key file cannot be used.
    """
    path = Path(PRIVATE_KEY_PATH).expanduser()
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            _run_ssh_keygen(path, "-q", "-t", "ed25519", "-N", "", "-C", "dyssweep")
    key_type, key_data, *_ = _run_ssh_keygen(path, "-y", "-P", "").split()
    return UserKey(f"{key_type} {key_data}")


def _run_ssh_keygen(key_path: Path, *arguments: str) -> str:
    command = ["ssh-keygen", *arguments, "-f", str(key_path)]
    try:
        return subprocess.run(command, input="", capture_output=True, text=True, check=True).stdout
    except FileNotFoundError:
        raise DependencyError("An AWS cluster requires ssh-keygen. Install the OpenSSH client.") from None
    except subprocess.CalledProcessError as error:
        cause = error.stderr.strip().rpartition("\n")[2]
        raise ClusterError(
            f"Cannot use the SSH key {key_path} ({cause}). It must have mode 600 and no passphrase. Do not delete it "
            "while a cluster is up, because it identifies your clusters."
        ) from None


def fetch_public_address() -> IPv4Network:
    """Return the public IPv4 address from which this machine reaches AWS, as a /32 network.

    Raises:
        ClusterError: The lookup failed.
    """
    try:
        with requests.Session() as session:
            session.trust_env = False  # SSH does not use an HTTP proxy, so a proxy's address would be the wrong one
            response = session.get(_ADDRESS_LOOKUP_URL, timeout=_ADDRESS_LOOKUP_TIMEOUT_SECONDS)
        response.raise_for_status()
        return IPv4Network(IPv4Address(response.text.strip()))
    except (requests.RequestException, AddressValueError) as error:
        raise ClusterError(
            f"Cannot look up this machine's public address at {_ADDRESS_LOOKUP_URL} ({type(error).__name__}). Check "
            "the connection, or set provider.ssh_source in the cluster file, as in 203.0.113.7/32."
        ) from None


def set_ssh_rule(security_group: Any, source: IPv4Network) -> bool:
    """Allow SSH from `source` in place of the source that was set before. Rules that others added are kept.

    Args:
        security_group: A boto3 `SecurityGroup` resource.
        source: The addresses to allow.

    Returns:
        Whether a rule was added.
    """
    permission = {"IpProtocol": "tcp", "FromPort": _SSH_PORT, "ToPort": _SSH_PORT}
    descriptions_by_range = {
        ip_range["CidrIp"]: ip_range.get("Description")
        for rule in security_group.ip_permissions
        if permission.items() <= rule.items()
        for ip_range in rule["IpRanges"]
    }
    is_missing = str(source) not in descriptions_by_range
    if is_missing:
        new_range = {"CidrIp": str(source), "Description": _RULE_DESCRIPTION}
        security_group.authorize_ingress(IpPermissions=[permission | {"IpRanges": [new_range]}])
    stale_ranges = [
        {"CidrIp": address_range}
        for address_range, description in descriptions_by_range.items()
        if description == _RULE_DESCRIPTION and address_range != str(source)
    ]
    if stale_ranges:
        security_group.revoke_ingress(IpPermissions=[permission | {"IpRanges": stale_ranges}])
    return is_missing
