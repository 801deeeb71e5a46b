# From the repository's root: docker build -f docker/Dockerfile -t gcapdb .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY cypher cypher
COPY gcapdb gcapdb
RUN python -m venv /opt/gcapdb && /opt/gcapdb/bin/pip install --no-cache-dir .

FROM python:3.11-slim
COPY --from=build /opt/gcapdb /opt/gcapdb
# For write-xmp --embed.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libimage-exiftool-perl \
    && rm -rf /var/lib/apt/lists/*
ENV PATH=/opt/gcapdb/bin:$PATH HOME=/home/gcapdb
# It may run as any user, and a new volume takes its mode from the folder that it is mounted on.
RUN useradd --uid 1000 gcapdb \
    && install -d -m 755 /home/gcapdb \
    && install -d -m 1777 /data /home/gcapdb/.cache
USER gcapdb
WORKDIR /data
ENTRYPOINT ["gcapdb"]
CMD ["--help"]
