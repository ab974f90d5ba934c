# From the repository's root:  docker build -f deploy/Dockerfile -t kernelfleet .
# Every node of a cluster must run the same image: Ray needs equal Ray and Python versions.
FROM python:3.11-slim-bookworm

# libgomp is numba's fastest thread pool. KubeRay's health probes call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 wget \
    && rm -rf /var/lib/apt/lists/*

COPY . /src
RUN pip install --no-cache-dir "/src[postgres]" && rm -rf /src

# A Ray head probes cloud metadata addresses unless its home holds this file.
RUN useradd --create-home --uid 1000 fleet \
    && echo '{}' >/home/fleet/ray_bootstrap_config.yaml \
    && install -d -m 1777 /var/lock/kernelfleet
USER 1000
WORKDIR /home/fleet

ENV HOME=/home/fleet \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    RAY_AUTH_MODE=token \
    RAY_worker_niceness=0 \
    KERNELFLEET_LOCK=/var/lock/kernelfleet/host

CMD ["kernelfleet", "--help"]
