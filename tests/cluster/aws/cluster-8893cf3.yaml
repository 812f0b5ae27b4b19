# A small head on AWS, and spot GPU workers that come and go with the work.
# First deploy scripts/aws-account.yaml, and put its group's id in place of the one below.
# Then, from this file's folder: ray up cluster.yaml
cluster_name: dyssweep
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # `ray down` deletes the machines and their disks, so `dyssweep pull` first

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # no trial runs here
    node_config:
      InstanceType: m6i.xlarge
      # scripts/aws-account.yaml makes this group and both profiles. The group that Ray would make is open to the world.
      SecurityGroupIds: &group [sg-REPLACE-ME]
      IamInstanceProfile: {Name: dyssweep-head}
      # One image for all, since Ray needs one Python on every node.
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
      SecurityGroupIds: *group
      IamInstanceProfile: {Name: dyssweep-worker}
      ImageId: *image
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}

file_mounts:
  ~/.dyssweep/node/node.sh: scripts/node.sh
  ~/.dyssweep/node/requirements.txt: constraints.txt

setup_commands:
  # A new machine is still running its own updates, and holds apt's locks.
  - timeout 900 sh -c 'until sudo apt-get update -qq && sudo apt-get install -y -qq python3-venv; do sleep 10; done'
  - sh ~/.dyssweep/node/node.sh install
head_setup_commands: []

# The dashboard listens on the head's loopback alone, and `dyssweep launch` tunnels to it.
auth_mode: token
head_start_ray_commands:
  - >-
    sh ~/.dyssweep/node/node.sh ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - sh ~/.dyssweep/node/node.sh ray start --address=$RAY_HEAD_IP:6379
