"""The queries in cypher/, which are written to be pasted into Neo4j Browser as they are."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gcapdb.errors import InputError, closest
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
        if unknown := sorted(set(given) - set(self.parameters)):
            raise InputError(
                f"The query {self.name!r} has no parameter {unknown[0]!r}. "
                f"It takes {', '.join(self.parameters)}."
            )
        return {name: self._value(name, given.get(name), lexicon) for name in self.parameters}

    def _value(self, name: str, value: Any, lexicon: Lexicon) -> str | int:
        default = self.parameters[name]
        if default is None:
            if value is None:
                raise InputError(
                    f"The query {self.name!r} needs the parameter {name!r}. "
                    "Give it with `parameters`."
                )
            # A term such as 2024 may have been read as a number.
            return lexicon.key(str(value)) if name in TERM_PARAMETERS else str(value)
        if value is None:
            return default
        if not re.fullmatch(r"[0-9]{1,9}", str(value)):
            raise InputError(
                f"The parameter {name!r} of the query {self.name!r} is a count, "
                f"such as {default}, not {value!r}."
            )
        return int(value)


def named_queries() -> dict[str, NamedQuery]:
    package = Path(__file__).parents[2]
    folder = package / "cypher" if (package / "cypher").is_dir() else package.parent / "cypher"
    return {path.stem: _read(path) for path in sorted(folder.glob("*.cypher"))}


def named_query(name: str) -> NamedQuery:
    queries = named_queries()
    if name not in queries:
        close = closest(name, queries)
        hint = f"Did you mean {close!r}?" if close else "See 'gcapdb cypher --list'."
        raise InputError(f"There is no query named {name!r}. {hint}")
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
