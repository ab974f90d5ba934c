# From the repository's root, on each architecture that you measure:
#
#   docker build -f deploy/Dockerfile -t kernelfleet:0.2.0 .
#   docker build -f deploy/Dockerfile -t kernelfleet:0.2.0-gpu --build-arg EXTRAS=postgres,gpu .
#
# The extra gpu is for CUDA 12, and gpu-cu13 for CUDA 13.
# Build a cluster's images together: Ray needs the same Ray and Python versions on every node.
FROM python:3.11-slim-bookworm

# libgomp is numba's fastest thread pool, g++ builds C and C++ variants, and KubeRay's health probes call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libgomp1 wget \
    && rm -rf /var/lib/apt/lists/*

ARG EXTRAS=postgres
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[$EXTRAS]" && rm -rf /src

# A Ray head probes cloud metadata addresses unless its home holds this file.
RUN useradd --create-home --uid 1000 fleet \
    && echo '{}' >/home/fleet/ray_bootstrap_config.yaml \
    && install -d -m 1777 /var/lock/kernelfleet
USER 1000
WORKDIR /home/fleet

# GKE mounts the GPU's driver in /usr/local/nvidia, and does not tell the loader.
ENV HOME=/home/fleet \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    RAY_AUTH_MODE=token \
    RAY_worker_niceness=0 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    KERNELFLEET_LOCK=/var/lock/kernelfleet/host

CMD ["kernelfleet", "--help"]
