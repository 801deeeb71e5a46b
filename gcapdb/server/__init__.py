"""A real Neo4j on this machine, fetched through Maven and run on loopback."""

from gcapdb.server.java import missing_tools
from gcapdb.server.local import LocalServer, local_password

__all__ = ["LocalServer", "local_password", "missing_tools"]
