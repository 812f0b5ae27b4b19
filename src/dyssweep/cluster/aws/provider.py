"""The node provider that `cluster.yaml` names. Ray's commands call it on the launcher's machine.

Ray caches the result of `bootstrap_config` in a temporary directory that all users of a machine share, and calls it
for `ray down` too. So that method changes nothing in the account, and its result depends on neither the user nor the
account. Resources are created with the first node, after `ray up` has asked for confirmation.
"""

import copy
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from botocore.exceptions import BotoCoreError, ClientError
from pydantic import ValidationError
from ray.autoscaler.tags import NODE_KIND_HEAD, NODE_KIND_WORKER, TAG_RAY_NODE_KIND, TAG_RAY_RUNTIME_CONFIG

from dyssweep.cluster.aws.resources import ClusterResources, create_session
from dyssweep.cluster.aws.settings import needs_security_group, parse_provider_settings, validate_cluster_config
from dyssweep.cluster.aws.ssh_access import PRIVATE_KEY_PATH, fetch_public_address, load_user_key, set_ssh_rule
from dyssweep.cluster.client.unfetched import LIST_JOBS_COMMAND, describe_unfetched_jobs
from dyssweep.cluster.paths import NODE_ROOT
from dyssweep.cluster.ray_internals import load_aws_node_provider_class
from dyssweep.cluster.versions import format_node_requirements
from dyssweep.common.files import write_file
from dyssweep.common.formatting import format_count
from dyssweep.common.shipped import find_shipped_directory
from dyssweep.errors import ClusterError, DyssweepError

_DISCARD_VARIABLE = "DYSSWEEP_DISCARD_RESULTS"
_SSH_TIMEOUT_SECONDS = 20
_NODE_FILES = ("node.sh", "requirements.txt")
_AUTH_KEY = "_auth"
"""The key of the provider's config that holds the `auth` section, which Ray does not pass to `terminate_node`."""

_AwsNodeProvider: Any = load_aws_node_provider_class()


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Re-raise the errors that users can fix as the type that Ray's commands print without a traceback."""
    try:
        yield
    except DyssweepError as error:
        raise click.ClickException(str(error)) from error
    except (BotoCoreError, ClientError) as error:
        raise click.ClickException(f"A request to AWS failed. {error}") from error


def _print_message(message: str) -> None:
    click.echo(f"dyssweep: {message}", err=True)


def _get_node_files_directory(base_name: str) -> str:
    return f"{NODE_ROOT}/aws/{base_name}"


class ManagedAwsProvider(_AwsNodeProvider):
    """Ray's AWS provider, with a cluster name, key pair, security group and roles for each user.

    The cluster's name in AWS is the file's `cluster_name` followed by the ID of the user's SSH key. Nodes run Ray's own
    provider, so they need no dyssweep.
    """

    @_convert_errors()
    def __init__(self, provider_config: dict[str, Any], cluster_name: str) -> None:
        self._settings = parse_provider_settings(provider_config, cluster_name)
        session = create_session(self._settings)
        self._base_name = cluster_name
        self._user_key = load_user_key()
        super().__init__(provider_config, f"{cluster_name}-{self._user_key.id}")
        self._resources = ClusterResources(session, self.cluster_name, _print_message)
        self._is_ssh_rule_current = False
        if _AUTH_KEY in provider_config:  # only a bootstrapped config has the files among its mounts
            self._write_node_files()

    @staticmethod
    @_convert_errors()
    def fillout_available_node_types_resources(cluster_config: dict[str, Any]) -> dict[str, Any]:
        """Check for credentials before Ray's first request to AWS."""
        create_session(parse_provider_settings(cluster_config["provider"], cluster_config["cluster_name"]))
        return _AwsNodeProvider.fillout_available_node_types_resources(cluster_config)

    @staticmethod
    @_convert_errors()
    def bootstrap_config(cluster_config: dict[str, Any]) -> dict[str, Any]:
        """Validate the config, and add the SSH key and the node set-up files unless it names its own."""
        config = copy.deepcopy(cluster_config)
        validate_cluster_config(config)
        # With invalid credentials Ray would otherwise cache a config that lacks the node types' detected resources.
        session = create_session(parse_provider_settings(config["provider"], config["cluster_name"]))
        session.client("sts").get_caller_identity()
        config["auth"].setdefault("ssh_private_key", PRIVATE_KEY_PATH)
        config["provider"][_AUTH_KEY] = dict(config["auth"])
        directory = _get_node_files_directory(config["cluster_name"])
        default_mounts = {f"{NODE_ROOT}/node/{name}": f"{directory}/{name}" for name in _NODE_FILES}
        config["file_mounts"] = default_mounts | config.get("file_mounts", {})
        return config

    @_convert_errors()
    def create_node(self, node_config: dict[str, Any], tags: dict[str, str], count: int) -> dict[str, Any]:
        """Create the resources that the cluster lacks, then the instances."""
        self._report_other_clusters()
        return super().create_node(self._resolve_node_config(node_config, tags[TAG_RAY_NODE_KIND]), tags, count)

    @_convert_errors()
    def prepare_for_head_node(self, cluster_config: dict[str, Any]) -> dict[str, Any]:
        """Return the config from which the head starts workers with Ray's own provider."""
        config = copy.deepcopy(cluster_config)
        config["cluster_name"] = self.cluster_name
        config["provider"]["type"] = "aws"
        for key in ("module", "ssh_source", _AUTH_KEY):
            config["provider"].pop(key, None)
        for node_type in config["available_node_types"].values():
            node_type["node_config"] = self._resolve_node_config(node_type["node_config"], NODE_KIND_WORKER)
        return config

    def get_command_runner(
        self, log_prefix: str, node_id: str, auth_config: Mapping[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        """Refresh the SSH rule before any of Ray's commands connects to a node."""
        self.refresh_ssh_rule()
        # ssh would expand a tilde from the password database, which can differ from HOME.
        key_path = Path(auth_config["ssh_private_key"]).expanduser()
        auth_config = {**auth_config, "ssh_private_key": str(key_path)}
        return super().get_command_runner(log_prefix, node_id, auth_config, *args, **kwargs)

    def refresh_ssh_rule(self) -> None:
        """Allow SSH from this machine's current address. A failure is only reported: the old rule may still serve."""
        try:
            with _convert_errors():
                self._update_ssh_rule()
        except click.ClickException as error:
            _print_message(f"The SSH rule was not refreshed. {error.message}")

    @_convert_errors()
    def terminate_node(self, node_id: str) -> None:
        """Terminate a node, unless it holds unfetched results. `ray up` calls this to replace the head."""
        self._check_unfetched_results(
            node_id,
            "The head's node_config or the auth section has changed, so 'ray up' would replace the head.",
            "Undo that change, and run 'dyssweep pull' once each sweep has ended, or 'dyssweep stop'.",
        )
        super().terminate_node(node_id)

    @_convert_errors()
    def terminate_nodes(self, node_ids: list[str]) -> None:
        """Terminate the workers, then the head unless it holds unfetched results. `ray down` calls this."""
        head_ids = set(self.non_terminated_nodes({TAG_RAY_NODE_KIND: NODE_KIND_HEAD})) & set(node_ids)
        super().terminate_nodes([node_id for node_id in node_ids if node_id not in head_ids])
        if not self.cache_stopped_nodes:  # a stopped head keeps its disk
            for head_id in head_ids:
                self._check_unfetched_results(
                    head_id,
                    "The workers were terminated, but the head is still running and billed.",
                    "Run 'ray up' to restart Ray, then 'dyssweep pull' for each sweep, then 'ray down' again.",
                )
        super().terminate_nodes(list(head_ids))

    def cleanup_cluster_resources(self) -> None:
        """Delete the stack and the key pair. `ray down` calls this last."""
        try:
            with _convert_errors():
                self._resources.delete()
                self._report_other_clusters()
        except click.ClickException as error:
            # Ray would hide any `Exception`, and exit with status 0.
            raise SystemExit(f"Error: No instance is running, but the clean-up failed. {error.message}") from error

    def _write_node_files(self) -> None:
        directory = Path(_get_node_files_directory(self._base_name)).expanduser()
        write_file(directory / "node.sh", (find_shipped_directory() / "scripts/node.sh").read_bytes())
        write_file(directory / "requirements.txt", format_node_requirements())

    def _resolve_node_config(self, node_config: Mapping[str, Any], node_kind: str) -> dict[str, Any]:
        """Return `node_config` with a key pair, group, profile and subnets, and create those that do not exist."""
        resolved_config = dict(node_config)
        auth_config = self.provider_config[_AUTH_KEY]
        if needs_security_group(node_config) or "IamInstanceProfile" not in node_config:
            interface_subnet_ids = [interface["SubnetId"] for interface in node_config.get("NetworkInterfaces", ())]
            self._resources.deploy_stack(node_config.get("SubnetIds", interface_subnet_ids))
            resolved_config.setdefault("IamInstanceProfile", {"Name": self._resources.get_profile_name(node_kind)})
        if needs_security_group(node_config):
            security_group = self._resources.find_security_group()
            if security_group is None:
                raise ClusterError(
                    f"The stack {self.cluster_name} has no security group. Delete the stack in the CloudFormation "
                    "console, and run 'ray up' again."
                )
            resolved_config["SecurityGroupIds"] = [security_group.id]
            self._update_ssh_rule()
        if auth_config["ssh_private_key"] == PRIVATE_KEY_PATH:
            self._resources.import_key_pair(self._user_key.public_key)
            resolved_config["KeyName"] = self.cluster_name
        # Ray's own bootstrap chooses the subnets. It creates nothing, since everything else is set.
        single_node_cluster = {
            "cluster_name": self.cluster_name,
            "provider": self.provider_config,
            "auth": auth_config,
            "head_node_type": node_kind,
            "available_node_types": {node_kind: {"node_config": resolved_config}},
        }
        return _AwsNodeProvider.bootstrap_config(single_node_cluster)["available_node_types"][node_kind]["node_config"]

    def _update_ssh_rule(self) -> None:
        if self._is_ssh_rule_current:
            return
        security_group = self._resources.find_security_group()
        if security_group:
            source = self._settings.ssh_source or fetch_public_address()
            if set_ssh_rule(security_group, source):
                _print_message(f"The security group {security_group.id} now allows SSH from {source}.")
            self._is_ssh_rule_current = True

    def _report_other_clusters(self) -> None:
        for name, count in self._resources.count_other_instances(self._base_name).items():
            _print_message(
                f"This command does not affect the cluster {name} ({format_count(count, 'instance')}), which was "
                f"started with another SSH key. Yours is {self.cluster_name}. If both are yours, see "
                "docs/cluster.md#several-users-or-machines."
            )

    def _check_unfetched_results(self, node_id: str, situation: str, advice: str) -> None:
        """Raise a `ClusterError` if terminating `node_id` may lose results, unless the user has allowed that."""
        tags = self.node_tags(node_id)
        has_completed_setup = TAG_RAY_RUNTIME_CONFIG in tags
        if tags[TAG_RAY_NODE_KIND] != NODE_KIND_HEAD or not has_completed_setup:
            return
        use_internal_ip = self.provider_config.get("use_internal_ips", False)
        runner = self.get_command_runner(
            "", node_id, self.provider_config[_AUTH_KEY], self.cluster_name, subprocess, use_internal_ip
        )
        try:
            output = runner.run(LIST_JOBS_COMMAND, timeout=_SSH_TIMEOUT_SECONDS, with_output=True)
            jobs = describe_unfetched_jobs(output.decode(errors="replace"))
        except (click.ClickException, ValidationError):
            finding = f"The jobs on the head {node_id} could not be read over SSH, so it may hold unfetched results."
        else:
            if not jobs:
                return
            finding = "\n  ".join([f"The head {node_id} holds unfetched results:", *jobs])
        if os.environ.get(_DISCARD_VARIABLE) != "1":
            raise ClusterError(
                f"{situation} {finding}\n{advice} To discard the results instead, run this command with "
                f"{_DISCARD_VARIABLE}=1."
            )
        _print_message(f"{finding}\nTerminating it, because {_DISCARD_VARIABLE}=1.")
