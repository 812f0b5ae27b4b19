"""Settings and data for a mock of AWS."""

REGION = "us-west-2"
MOCK_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
}
FINISHED_JOB_STATE = '{"origin": "laptop:runs/aug", "loaded": true, "is_over": true, "ended": 48}'


def list_used_instance_types():
    """Return moto's descriptions of the instance types that tests use. Serialising all of them takes moto seconds."""
    from moto.ec2.models.instance_types import InstanceType

    return [InstanceType(name) for name in ("m6i.xlarge", "m6i.2xlarge", "g5.2xlarge")]
