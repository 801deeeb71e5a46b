# Neo4j with its Browser, and gcapdb beside it. See docs/neo4j.md.
name: gcapdb

services:
  neo4j:
    image: neo4j:5.26-community
    ports:
      - "127.0.0.1:7474:7474" # Browser
      - "127.0.0.1:7687:7687" # Bolt
    environment:
      NEO4J_AUTH: "neo4j/${NEO4J_PASSWORD:?set NEO4J_PASSWORD to 8 or more characters, without a slash}"
      NEO4J_dbms_usage__report_enabled: "false"
      NEO4J_client_allow__telemetry: "false" # Browser's analytics
      NEO4J_dbms_security_allow__csv__import__from__file__urls: "false"
      NEO4J_db_transaction_monitor_check_interval: 100ms
      NEO4J_db_tx__log_rotation_retention__policy: keep_none
      NEO4J_server_memory_heap_max__size: 2g
      NEO4J_server_memory_pagecache_size: 1g
    volumes:
      - graph:/data
    healthcheck:
      test: ["CMD", "wget", "--quiet", "--spider", "http://localhost:7474"]
      interval: 5s
      retries: 60
    stop_grace_period: 2m

  # Run on demand: docker compose run --rm gcapdb add /photos
  gcapdb:
    profiles: [tools]
    build:
      context: ..
      dockerfile: docker/Dockerfile
    depends_on:
      neo4j:
        condition: service_healthy
    # The review page listens on 127.0.0.1 alone. On the host's network, that is the host's.
    network_mode: host
    user: "${PHOTOS_OWNER:-1000:1000}" # who may write sidecars
    environment:
      GCAPDB_DB: bolt://127.0.0.1:7687
      NEO4J_PASSWORD: "${NEO4J_PASSWORD:?set NEO4J_PASSWORD}"
    volumes:
      - "${PHOTOS:-.}:/photos"
      - cache:/home/gcapdb/.cache

volumes:
  graph:
  cache:
