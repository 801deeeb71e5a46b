"""LadybugDB in a process of its own. It imports nothing from gcapdb, to start quickly.

It reads the arguments of `_execute` from stdin, and answers with rows or an error's message. The
pipes carry pickles that these two processes have just made; stored data is only a value in them.
"""

import datetime
import decimal
import os
import pickle
import signal
import sys
from typing import Any

_INTERNAL = ("_ID", "_LABEL", "_SRC", "_DST")


def _serve(memory: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    requests, answers = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the engine prints must not pass for an answer
    import ladybug

    database = ladybug.Database(":memory:", buffer_pool_size=memory, max_db_size=2**32)
    while True:  # until the parent closes the pipe, and EOFError ends the process
        request = pickle.load(requests)
        # Closing a connection also ends its transaction, whether or not the query failed.
        with ladybug.Connection(database) as connection:
            try:
                answer = _execute(connection, **request)
            except Exception as error:
                answer = {"error": str(error)}
        pickle.dump(answer, answers)
        answers.flush()


def _execute(
    connection: Any, text: str, parameters: dict[str, Any], timeout: float | None
) -> dict[str, Any]:
    """A statement with a time limit is a user's, and may only read."""
    if timeout is not None:
        # The parent enforces the limit. This one is for a parent that was killed meanwhile.
        connection.set_query_timeout(int(timeout * 1000) + 2000)
        connection.execute("BEGIN TRANSACTION READ ONLY")
    result = connection.execute(text, parameters)
    return {"columns": result.get_column_names(), "rows": _plain(result.get_all())}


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
        case list() | tuple():
            return [_plain(item) for item in value]
        case decimal.Decimal():  # sums of integers
            return int(value) if value == value.to_integral_value() else float(value)
        case datetime.date():
            return value.isoformat()
        case None | int() | float() | bytes():
            return value
    return str(value)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
