"""LadybugDB in a process of its own, and the messages that pass to and from it.

Run as a script, it reads one JSON request a line and answers each with one JSON line. A request
to copy rows is followed by their Arrow bytes. It imports nothing from gcapdb, to start quickly.
"""

import base64
import datetime
import decimal
import json
import os
import signal
import sys
from typing import IO, Any

_BYTES = "\0bytes"
_INTERNAL = ("_ID", "_LABEL", "_SRC", "_DST")


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps(message, default=_spelt).encode() + b"\n"


def decode(line: bytes) -> dict[str, Any]:
    return json.loads(line, object_hook=lambda d: base64.b64decode(d[_BYTES]) if _BYTES in d else d)


def _spelt(value: Any) -> Any:
    match value:
        case bytes():
            return {_BYTES: base64.b64encode(value).decode()}
        case decimal.Decimal():  # sums of integers
            return int(value) if value == value.to_integral_value() else float(value)
        case datetime.date():
            return value.isoformat()
    return str(value)


def _plain(value: Any) -> Any:
    """Graph values as Neo4j has them, where a null property is no property."""
    match value:
        case {"_NODES": nodes, "_RELS": edges} if len(nodes) > len(edges):
            steps = [part for step in zip(edges, nodes[1:]) for part in step]
            return _plain([nodes[0], *steps])
        case {"_NODES": _, "_RELS": edges}:  # a relationship of variable length
            return _plain(edges)
        case {"_ID": _, "_LABEL": _}:
            return {k: v for k, v in value.items() if v is not None and k not in _INTERNAL}
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case list():
            return [_plain(item) for item in value]
    return value


def _load(connection: Any, request: dict[str, Any], requests: IO[bytes]) -> dict[str, Any]:
    import pyarrow as pa

    parameters = {}
    if size := request["arrow"]:
        parameters["rows"] = pa.ipc.open_stream(requests.read(size)).read_all()
    connection.execute(request["text"], parameters)
    return {}


def _read(connection: Any, request: dict[str, Any]) -> dict[str, Any]:
    # The parent enforces the limit. This one is for a parent that was killed meanwhile.
    connection.set_query_timeout(int(request["timeout"] * 1000) + 2000)
    connection.execute("BEGIN TRANSACTION READ ONLY")
    result = connection.execute(request["text"], request["parameters"])
    return {"columns": result.get_column_names(), "rows": _plain(result.get_all())}


def _serve(memory: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the engine prints must not pass for an answer
    import ladybug

    database = ladybug.Database(":memory:", buffer_pool_size=memory, max_db_size=2**32)
    while line := requests.readline():
        request = decode(line)
        # Closing a connection also ends its transaction, whether or not the query failed.
        with ladybug.Connection(database) as connection:
            try:
                if "arrow" in request:
                    answer = _load(connection, request, requests)
                else:
                    answer = _read(connection, request)
            except Exception as error:
                answer = {"error": str(error)}
        answers.write(encode(answer))
        answers.flush()


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
