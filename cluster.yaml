# A small head on AWS, and spot GPU workers that scale with the sweep.
# With AWS credentials, `ray up cluster.yaml` creates the head, a key pair, two IAM roles and a security group that
# allows SSH from this machine alone. `ray down cluster.yaml` deletes them.
cluster_name: dyssweep  # in AWS, followed by the ID of your SSH key, so each user of this file gets a separate cluster
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: external
  module: dyssweep.cluster.aws.provider.ManagedAwsProvider
  region: us-west-2
  cache_stopped_nodes: false  # `ray down` deletes the machines and their disks, so `dyssweep pull` first
  # ssh_source: 203.0.113.0/24  # the addresses that may use SSH. Default: this machine's current public address

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # no trial runs here
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 400, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}

# The provider copies node.sh to each node, with a list of this machine's Python and package versions.
setup_commands:
  # A new machine is still running its own updates, and holds apt's locks. Triton needs Python's headers.
  - timeout 900 sh -c 'until sudo apt-get update -qq && sudo apt-get install -y -qq python3-dev python3-venv; do sleep 10; done'
  - sh ~/.dyssweep/node/node.sh install
# Ray has no defaults for an external provider, so these keys are required.
head_setup_commands: []
worker_setup_commands: []
initialization_commands: []
cluster_synced_files: []

# The dashboard listens on the head's loopback alone, and `dyssweep launch` tunnels to it.
auth_mode: token
head_start_ray_commands:
  - >-
    sh ~/.dyssweep/node/node.sh ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - sh ~/.dyssweep/node/node.sh ray start --address=$RAY_HEAD_IP:6379
