"""A real Neo4j on this machine, fetched through Maven and run on loopback."""

from gcapdb.local_neo4j.java import missing_tools
from gcapdb.local_neo4j.local import LocalServer, local_password

__all__ = ["LocalServer", "local_password", "missing_tools"]
