"""The queries in cypher/, which are written to be pasted into Neo4j Browser as they are."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gcapdb.errors import InputError, require_one_of
from gcapdb.vocabulary import Lexicon

TERM_PARAMETERS = ("term", "other")  # these are compared with Term.key
_PARAMETER = re.compile(r"^:param (\w+) => (.*);\n", re.MULTILINE)
_REQUIRES = re.compile(r"^// Requires (.*)", re.MULTILINE)


@dataclass(frozen=True)
class NamedQuery:
    name: str
    summary: str
    parameters: Mapping[str, int | None]  # a count's default; None for text that must be given
    text: Mapping[str, str]  # by dialect: "neo4j" or "ladybug"

    @property
    def is_about_published(self) -> bool:
        return bool(re.search(":(SUGGESTED|SIMILAR_TO|RELATED_TO)", self.text["neo4j"]))

    def bind(self, given: Mapping[str, Any], lexicon: Lexicon) -> dict[str, Any]:
        """The value of every parameter: the given ones, checked, and the defaults."""
        values = {**self.parameters, **{name: x for name, x in given.items() if x is not None}}
        for name, value in values.items():
            if name not in self.parameters:
                cause = f"has no parameter {name!r}. It takes {', '.join(self.parameters)}"
            elif value is None:
                cause = f"needs the parameter {name!r}. Give it with `parameters`"
            elif self.parameters[name] and not re.fullmatch(r"[0-9]{1,9}", str(value)):
                cause = f"cannot take {value!r} for {name!r}, which is a count"
            else:  # a term such as 2024 may have been read as a number
                text = lexicon.key(str(value)) if name in TERM_PARAMETERS else str(value)
                values[name] = int(text) if self.parameters[name] else text
                continue
            raise InputError(f"The query {self.name!r} {cause}.")
        return values


def named_queries() -> dict[str, NamedQuery]:
    package = Path(__file__).parents[2]
    folder = package / "cypher" if (package / "cypher").is_dir() else package.parent / "cypher"
    return {path.stem: _read(path) for path in sorted(folder.glob("*.cypher"))}


def named_query(name: str) -> NamedQuery:
    queries = named_queries()
    require_one_of(name, queries, "query")
    return queries[name]


def _read(path: Path) -> NamedQuery:
    source = path.read_text(encoding="utf-8")
    required = re.findall(r"\$(\w+)", " ".join(_REQUIRES.findall(source)))
    text = _PARAMETER.sub("", source)
    variant = path.parent / "ladybug" / path.name
    return NamedQuery(
        name=path.stem,
        summary=source.partition("\n")[0].removeprefix("// "),
        # The value of a required parameter in the file is only an example for the Browser.
        parameters={
            name: None if name in required else json.loads(value)
            for name, value in _PARAMETER.findall(source)
        },
        text={
            "neo4j": text,
            "ladybug": variant.read_text(encoding="utf-8") if variant.exists() else text,
        },
    )
