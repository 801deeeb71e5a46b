"""Users' own Cypher, for reading: on Neo4j itself, or on an in-memory copy of a file."""
