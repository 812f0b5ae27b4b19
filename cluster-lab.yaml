# Your own Linux machines. Each needs sshd, rsync, and python3 with its venv module.
# Fill in their addresses, a user and a key. Then, from this file's directory: ray up cluster-lab.yaml
cluster_name: dyssweep-lab

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/dyssweep  # `ray up` copies it to the head, so make one for these machines alone

file_mounts:
  ~/.dyssweep/node/node.sh: scripts/node.sh
  ~/.dyssweep/node/requirements.txt: scripts/node-requirements.txt

setup_commands:
  - sh ~/.dyssweep/node/node.sh install
head_setup_commands: []

# The dashboard listens on the head's loopback alone, and `dyssweep launch` tunnels to it.
auth_mode: token
head_start_ray_commands:
  # Ray's newer autoscaler counts the head as one of these workers, and so never starts the last of them.
  - >-
    RAY_enable_autoscaler_v2=0 sh ~/.dyssweep/node/node.sh ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - sh ~/.dyssweep/node/node.sh ray start --address=$RAY_HEAD_IP:6379
