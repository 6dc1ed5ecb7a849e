# One image for the head, the workers and the drivers. The devel base has ncu and compute-sanitizer.
FROM nvidia/cuda:13.0.1-devel-ubuntu24.04

RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ git python3-dev python3-venv wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv

COPY . /src
RUN UV_PROJECT_ENVIRONMENT=/opt/farm /opt/uv/bin/uv sync \
    --project /src --python /usr/bin/python3 --no-dev --no-editable --no-cache
RUN VIRTUAL_ENV=/opt/farm PATH=/opt/uv/bin:$PATH UV_NO_CACHE=1 /src/scripts/install_tileiras.sh

RUN install --directory --owner ubuntu /var/lib/kernel-farm
USER 1000
WORKDIR /home/ubuntu
# With gRPC's fork support, Ray's server for ray:// callers often dies as it forks.
ENV GRPC_ENABLE_FORK_SUPPORT=0
ENV PATH=/opt/farm/bin:$PATH FARM_HOME=/var/lib/kernel-farm RAY_USAGE_STATS_ENABLED=0
