# From the root of a clone: docker build -f deploy/kuberay/Dockerfile -t streamrare-ray .
FROM python:3.14-slim-trixie
# KubeRay's probes call wget, and its jobs need Ray's dashboard, which the `default` extra installs.
RUN apt-get update && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home streamrare
COPY pyproject.toml README.md LICENSE /src/
COPY streamrare /src/streamrare
RUN pip install --no-cache-dir "/src[avro,ray]" "ray[default]==2.61.0"
# Precompile the kernels, or a worker on a new pod would spend its first minute compiling. The
# target CPU is compatible with every x86-64 node.
ENV NUMBA_CPU_NAME=x86-64-v2 NUMBA_CPU_FEATURES=""
COPY deploy/install/precompile.py /src/
RUN python -I /src/precompile.py
USER 10001:10001
WORKDIR /home/streamrare
