# The image for every pod of raycluster.yaml. From the project directory:
#     docker build --platform linux/amd64 --file kubernetes/Dockerfile --tag REGISTRY/dyssweep-node:TAG scripts
# It holds the Python and package versions of scripts/node-requirements.txt, and no dyssweep: each launch sends its code.

# torch's wheel includes CUDA and cuDNN, and those of a CUDA base image would conflict with them.
FROM ubuntu:24.04

# Triton compiles with gcc and Python's headers at run time, and KubeRay's health checks call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates gcc libc6-dev python3-dev python3-venv wget \
    && rm -rf /var/lib/apt/lists/*

COPY node.sh /opt/dyssweep/node.sh
COPY node-requirements.txt /opt/dyssweep/requirements.txt
RUN UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 sh /opt/dyssweep/node.sh install

# GKE mounts the NVIDIA driver in /usr/local/nvidia. The NVIDIA container runtime needs no library path.
ENV PATH=/opt/dyssweep/.venv/bin:$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled: \
    HOME=/home/ubuntu

# The base image's user `ubuntu`.
USER 1000:1000
WORKDIR /home/ubuntu
# Without this file, a Ray head sends requests to three cloud metadata addresses.
RUN echo '{}' > ray_bootstrap_config.yaml
