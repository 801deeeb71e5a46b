"""Which tables and columns a query can touch, judged from its text. A doubt adds more."""

import re
from collections.abc import Iterable

from gcapdb.store.cypher import Token
from gcapdb.store.cypher.tables import ENDS, EVERYTHING, NODES, OPTIONAL, RELATIONSHIPS, Contents

# These match the text that `_plain` gives, which has one space on each side of every token.
_UNTYPED = r" - - | - \[ (?!(\w+ )?: )"
_VARIABLE_LENGTH = r" - \[ [^\]]*\* "
_NO_STEPS = _VARIABLE_LENGTH + r"(?:[^\]]* )?[0$]"
_LONE_NODE = r"(?:match|[,=({]) \( (?:(\w+) )?(?:[{$]|where |\) (?!(?:< )?- \[ ))"
_LINKED_NODE = (
    r"(?<=\] - )\( (\w+) [){]|(?<=\] - > )\( (\w+) [){]|\( (\w+) \) (?:< )?- \[ (?:\w+ )?:"
)
_LABELLED = r"[(\[] (\w+) ((?:[:|] )+\w+ (?:(?:[:|] )+\w+ )*)"
_PATH_OR_STAR = r" = \( |(?:return|distinct|[.,]) \* "
# Where a variable shows no properties but those that are named.
_HARMLESS = (
    r"\w+ (?=[.:] )",
    r"(?<=\( )\w+ (?=\{ |\) (?:< )?- \[ (?:\w+ )?: )",
    r"(?:(?<=\] - \( )|(?<=\] - > \( )|(?<= match \( ))\w+ (?=\) )",
    r"(?<= )(?:count|label|id) \( (?:distinct )?\w+ \) ",
    r"(?<!starts )(?<!ends )(?<= )with (?:distinct )?(?:\w+ , )*(?:\w+ (?=(?:match|where) ))?",
)


def needs(tokens: Iterable[Token]) -> Contents:
    text = _plain(tokens)
    if not text.isascii() or "\\" in text:  # the engine knows other dashes, arrows and spaces
        return EVERYTHING
    tables = _tables(text)
    named, whole = set(text.split()), _shown_whole(text)
    for part, (table, columns) in OPTIONAL.items():
        if table in tables and (table in whole or named.intersection(columns)):
            tables.add(part)
    return frozenset(tables)


def _plain(tokens: Iterable[Token]) -> str:
    def spelt(token: Token) -> str:
        if token.kind == "string":
            return "'"
        if token.kind == "parameter":
            return "$"
        if token.kind in ("word", "quoted"):
            return re.sub(r"[^a-z0-9\\]", "_", token.name.upper().lower()) or "_"
        return token.text.lower()

    return f" {' '.join(spelt(token) for token in tokens if not token.text.isspace())} "


def _tables(text: str) -> set[str]:
    if re.search(_UNTYPED, text):
        return {*NODES, *RELATIONSHIPS}
    # These two are small, and cheaper to copy than to keep another copy without them.
    tables = {"Collection", "Term"}
    tables |= {t for t in NODES | RELATIONSHIPS if re.search(rf"[:|.] {t.lower()} ", text)}
    # A path of no steps matches any node, whatever its relationships' type.
    if re.search(_NO_STEPS, text) or re.search(_LONE_NODE, text):
        tables |= NODES.keys()
    if "NEAR" in tables:  # so that most queries about links share one large copy
        tables |= {"HAS_REGION", "HAS_TERM"}
    return tables.union(*(ENDS.get(table, ()) for table in tables))


def _shown_whole(text: str) -> set[str]:
    """The tables whose properties the query may read without naming them."""
    if any(re.search(pattern, text) for pattern in (_UNTYPED, _VARIABLE_LENGTH, _PATH_OR_STAR)):
        return set(NODES)
    used = set(re.sub("|".join(_HARMLESS), "", text).split())
    whole: set[str] = set()
    for variable, labels in re.findall(_LABELLED, text):
        if variable in used:
            # A relationship leads to its ends, by START_NODE.
            whole |= {table for table in NODES if table.lower() in labels.split()} or set(NODES)
    for pattern in _LONE_NODE, _LINKED_NODE:
        # In a lookahead, since one match may overlap the next.
        if any(used.intersection(found.groups()) for found in re.finditer(f"(?={pattern})", text)):
            return set(NODES)
    return whole
