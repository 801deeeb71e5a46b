# From the repository's root: docker build -f docker/Dockerfile -t gcapdb .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY cypher cypher
COPY gcapdb gcapdb
RUN python -m venv /opt/gcapdb && /opt/gcapdb/bin/pip install --no-cache-dir .

FROM python:3.11-slim
COPY --from=build /opt/gcapdb /opt/gcapdb
ENV PATH=/opt/gcapdb/bin:$PATH
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 1000 gcapdb \
    && install -d -o gcapdb -g gcapdb /data /home/gcapdb/.cache
USER gcapdb
WORKDIR /data
ENTRYPOINT ["gcapdb"]
CMD ["--help"]
