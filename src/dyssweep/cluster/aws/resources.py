"""The AWS resources that one cluster needs besides its instances: a CloudFormation stack and a key pair."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import boto3
from botocore.exceptions import ClientError, WaiterError

from dyssweep.cluster.aws.settings import AwsProviderSettings
from dyssweep.cluster.aws.ssh_access import KEY_ID_LENGTH
from dyssweep.common.shipped import find_shipped_directory
from dyssweep.errors import ClusterError

_TEMPLATE_FILE = "scripts/aws-account.yaml"
_STACK_TAG = "dyssweep-stack"
_CLUSTER_NAME_TAG = "ray-cluster-name"
_WAITER_CONFIG = {"Delay": 5, "MaxAttempts": 240}
_BILLED_STATES = ["pending", "running", "stopping", "stopped"]


def create_session(settings: AwsProviderSettings) -> boto3.Session:
    """Return a session for the cluster's region.

    Raises:
        ClusterError: There are no credentials.
    """
    # If boto3 finds no credentials, it would otherwise request some from the instance metadata address.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    session = boto3.Session(region_name=settings.region, **settings.aws_credentials)
    if session.get_credentials() is None:
        raise ClusterError(
            "No AWS credentials were found. Run 'aws configure', or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY. To use an EC2 instance's role, set AWS_EC2_METADATA_DISABLED=false."
        )
    return session


class ClusterResources:
    """The stack and the key pair of the cluster `name`, both of which have that name.

    Args:
        session: A session for the cluster's region.
        name: The cluster's name, including the user's key ID.
        report: Receives a message for each change to the account.
    """

    def __init__(self, session: boto3.Session, name: str, report: Callable[[str], None]) -> None:
        self._session = session
        self._name = name
        self._report = report
        self._ec2 = session.resource("ec2")
        self._profile_prefix = f"{name}-{session.region_name}"  # IAM names are shared by all regions

    @cached_property
    def _cloudformation(self) -> Any:
        return self._session.client("cloudformation")

    def get_profile_name(self, node_kind: str) -> str:
        """Return the name of the stack's instance profile for a `head` or a `worker`."""
        return f"{self._profile_prefix}-{node_kind}"

    def find_security_group(self) -> Any | None:
        """Return the stack's boto3 `SecurityGroup`, or None if there is no stack."""
        groups = self._ec2.security_groups.filter(Filters=[{"Name": f"tag:{_STACK_TAG}", "Values": [self._name]}])
        return next(iter(groups), None)

    def import_key_pair(self, public_key: str) -> None:
        """Register `public_key` with EC2, unless it is registered."""
        if not self._has_key_pair():
            self._ec2.import_key_pair(KeyName=self._name, PublicKeyMaterial=public_key.encode())
            self._report(f"Created the EC2 key pair {self._name}. 'ray down' deletes it.")

    def deploy_stack(self, subnet_ids: Sequence[str]) -> None:
        """Create the stack unless it exists, and wait until it is complete.

        Args:
            subnet_ids: The subnets that the cluster file names. If there are none, the default VPC is used.

        Raises:
            ClusterError: There is no VPC to use, or CloudFormation failed.
        """
        status = self._get_stack_status()
        if status and status.startswith(("CREATE_COMPLETE", "UPDATE_")):  # a failed update keeps the resources
            return
        if status != "CREATE_IN_PROGRESS":  # which an interrupted `ray up` leaves
            parameters = {"ProfilePrefix": self._profile_prefix, "VpcId": self._find_vpc_id(subnet_ids)}
            if status:
                self._delete_stack()
            self._report(f"Creating the CloudFormation stack {self._name}. This takes a few minutes.")
            self._cloudformation.create_stack(
                StackName=self._name,
                TemplateBody=(find_shipped_directory() / _TEMPLATE_FILE).read_text(encoding="utf-8"),
                Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
                Capabilities=["CAPABILITY_NAMED_IAM"],
            )
        self._wait_for_stack("create")
        self._report(
            f"Created the stack {self._name} in {self._session.region_name}: a security group, and the instance "
            f"profiles {self.get_profile_name('head')} and {self.get_profile_name('worker')} with their IAM roles. "
            "'ray down' terminates the instances and deletes the stack."
        )

    def delete(self) -> None:
        """Delete the stack and the key pair, once the cluster's instances have terminated.

        Raises:
            ClusterError: CloudFormation failed.
        """
        remaining_ids = [instance.id for instance in self._list_instances([self._name], _BILLED_STATES)]
        if remaining_ids:
            self._report(
                f"Kept the stack and key pair {self._name} for the instances {', '.join(remaining_ids)}. The disk of "
                "a stopped instance is still billed. Terminate them in the EC2 console, then run 'ray down' again."
            )
            return
        if self._has_stack():
            self._report(f"Deleting the stack {self._name}. This waits until the instances have terminated.")
            for instance in self._list_instances([self._name], ["shutting-down"]):
                instance.wait_until_terminated(WaiterConfig=_WAITER_CONFIG)
            self._delete_stack()
            self._report(f"Deleted the stack {self._name}.")
        if self._has_key_pair():
            self._ec2.KeyPair(self._name).delete()
            self._report(f"Deleted the EC2 key pair {self._name}.")

    def count_other_instances(self, base_name: str) -> Counter[str]:
        """Return the number of billed instances in each other cluster whose file has the `cluster_name` `base_name`."""
        instances = self._list_instances([base_name, f"{base_name}-*"], _BILLED_STATES)
        names = (tag["Value"] for instance in instances for tag in instance.tags if tag["Key"] == _CLUSTER_NAME_TAG)
        pattern = re.compile(rf"{base_name}(-[0-9a-f]{{{KEY_ID_LENGTH}}})?")
        return Counter(name for name in names if name != self._name and pattern.fullmatch(name))

    def _list_instances(self, cluster_names: list[str], states: list[str]) -> list[Any]:
        filters = [
            {"Name": f"tag:{_CLUSTER_NAME_TAG}", "Values": cluster_names},
            {"Name": "instance-state-name", "Values": states},
        ]
        return list(self._ec2.instances.filter(Filters=filters))

    def _has_stack(self) -> bool:
        try:
            return self._get_stack_status() is not None
        except ClientError as error:
            # A user whose cluster file names its own group and profiles needs no permission for CloudFormation.
            if error.response["Error"]["Code"] == "AccessDenied" and not self.find_security_group():
                return False
            raise

    def _has_key_pair(self) -> bool:
        return bool(list(self._ec2.key_pairs.filter(Filters=[{"Name": "key-name", "Values": [self._name]}])))

    def _find_vpc_id(self, subnet_ids: Sequence[str]) -> str:
        if subnet_ids:
            return self._ec2.Subnet(subnet_ids[0]).vpc_id
        for vpc in self._ec2.vpcs.filter(Filters=[{"Name": "is-default", "Values": ["true"]}]):
            return vpc.id
        region = self._session.region_name
        raise ClusterError(
            f"The account has no default VPC in {region}. Set SubnetIds in each node type's node_config, or run "
            f"'aws ec2 create-default-vpc --region {region}'."
        )

    def _get_stack_status(self) -> str | None:
        try:
            return self._cloudformation.describe_stacks(StackName=self._name)["Stacks"][0]["StackStatus"]
        except ClientError as error:
            if "does not exist" in str(error):  # CloudFormation has no error code for this
                return None
            raise

    def _delete_stack(self) -> None:
        self._cloudformation.delete_stack(StackName=self._name)
        self._wait_for_stack("delete")

    def _wait_for_stack(self, operation: str) -> None:
        try:
            waiter = self._cloudformation.get_waiter(f"stack_{operation}_complete")
            waiter.wait(StackName=self._name, WaiterConfig=_WAITER_CONFIG)
        except WaiterError as error:
            raise ClusterError(
                f"CloudFormation could not {operation} the stack {self._name}: "
                f"{self._find_failure_reason(operation) or error}. Fix that, and run the command again. "
                "docs/cluster.md#permissions lists what the account needs."
            ) from None

    def _find_failure_reason(self, operation: str) -> str | None:
        """Return the reason for the first resource that failed, since later ones are only cancelled."""
        with suppress(ClientError):
            events = self._cloudformation.describe_stack_events(StackName=self._name)["StackEvents"]
            for event in reversed(events):
                if event["ResourceStatus"] == f"{operation.upper()}_FAILED":
                    return f"{event['LogicalResourceId']}: {event['ResourceStatusReason'].rstrip('.')}"
        return None
