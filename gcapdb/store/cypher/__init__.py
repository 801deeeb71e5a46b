"""Users' own Cypher, checked before an engine sees it: one statement that only reads the graph.

Both engines refuse writes to the graph themselves, and know their own grammar best. Neither
refuses files, the network or administration in a read-only transaction, so that is done here.
"""

import itertools
import re
import string
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from gcapdb import limits
from gcapdb.errors import InputError

LONGEST_TIMEOUT = 1_000_000  # seconds; longer waits overflow the timers of some platforms

_TOKEN = re.compile(
    r"""(?P<comment>//[^\r\n]*|/\*.*?\*/)
      | (?P<string>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")
      | (?P<parameter>\$(?:\d+|\w+|`[^`]*`))
      | (?P<quoted>(?:`[^`]*`)+)
      | (?P<number>0[xX][0-9a-fA-F]+|0o[0-7]+|\d[\d_]*(?:[eE]\d+)?)
      | (?P<word>\w+)
      | (?P<unclosed>['"`]|/\*)
      | (?P<symbol>.)""",
    re.VERBOSE | re.DOTALL,
)
# Neo4j decodes \uXXXX before it looks for the end of a string, and LadybugDB after.
_ESCAPED_DELIMITER = re.compile(r"(?<!\\)(?:\\\\)*\\u+00(?:22|27|60|5[cC])")
_FIRST_CLAUSES = ("MATCH", "OPTIONAL", "UNWIND", "WITH", "CALL", "RETURN")
_NEWER_FIRST_CLAUSES = ("LET", "FILTER", "FOR", "WHEN", "{")  # of Cypher 25
# What may stand before the query: EXPLAIN, and a version with options such as runtime=slotted.
_PREFIX = re.compile(r"(?:EXPLAIN |CYPHER (?:\d+ )?(?:\w+ = \w+ )*)*")
_COMMAND = re.compile(r"(TERMINATE|SHOW) (TRANSACTIONS?|SETTINGS?)")
# Before one of these, `call` is somebody's variable or property.
_AFTER_A_NAME = re.compile(
    "AND|AS|ASC(ENDING)?|CALL|CONTAINS|DESC(ENDING)?|ELSE|END|ENDS|IN|IS|LIMIT|MATCH|OPTIONAL|OR"
    "|ORDER|RETURN|SKIP|STARTS|THEN|UNION|UNWIND|WHEN|WHERE|WITH|XOR|FILTER|LET|NEXT|OFFSET"
)
_BUILT_IN_FUNCTIONS = re.compile(
    r"((local)?(date|time|datetime)|coll|duration|point|string|vector)\..*"
)

# A plain query, in the letters of `_letter`. What these do not describe is not plain.
_PROPERTIES = r"(?:\{[x1v:,.+()]*\})?"
_NODE = rf"\(x?(?::x)*{_PROPERTIES}\)"
_LABELLED = rf"\(x?(?::x)+{_PROPERTIES}\)"
_TYPED = rf"<?-\[x?:x(?:\|x)*(?:\*[x1.]*)?{_PROPERTIES}\]->?"  # and of one step or more
_CHAIN = rf"{_NODE}(?:{_TYPED}{_NODE})+"
_PATH = rf"(?:x=)?(?:{_CHAIN}|x\({_CHAIN}\)|{_LABELLED})"
_PLAIN = rf"""(?x)(?:
    (?:M|\{{M?) {_PATH} (?:,{_PATH})* (?=[xM}}]|$)  # a MATCH, or a subquery that begins with one
  | {_CHAIN}                                      # a pattern in an expression
  | \{{(?=x:|\.)                                  # the start of a map
  | -(?![-\[])                                    # a minus
  | [x1v()\[\]}}.,:;=<>+*/%|~]                    # the rest of a clause or an expression
)*+"""


@dataclass(frozen=True)
class Token:
    kind: str
    text: str

    @property
    def name(self) -> str:
        return self.text.removeprefix("$").strip("`")


@dataclass(frozen=True)
class Statement:
    """A checked query, without its comments, and the values of the parameters that it uses."""

    tokens: tuple[Token, ...]
    parameters: dict[str, Any]
    timeout: float  # seconds

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)


def checked(
    text: str, parameters: Mapping[str, Any], timeout: float, procedures: Collection[str]
) -> Statement:
    """`text` as a statement that may call `procedures` and no others."""
    if not timeout > 0:
        raise InputError(f"A time limit of {timeout} seconds is not possible. Give one above 0.")
    tokens = _tokens(text)
    code = [t for t in tokens if t.kind != "symbol" or t.text in string.punctuation]
    while code and code[-1].text == ";":
        code.pop()
    _check_shape(code)
    for position in range(len(code)):
        _check_access(code, position, procedures)
    used = {token.name for token in code if token.kind == "parameter"}
    if missing := sorted(used - set(parameters)):
        raise InputError(
            f"The query uses ${missing[0]}, which has no value. Give it with `parameters`."
        )
    values = {name: _parameter(name, parameters[name]) for name in used}
    kept = tuple(token for token in tokens if token.text != ";")
    return Statement(kept, values, min(float(timeout), LONGEST_TIMEOUT))


def may_reach(text: str, names: Collection[str]) -> bool:
    """Whether a query could read one of these labels, types or properties.

    It cannot if it does not name them and is plain: each relationship has a type, each node has a
    label or a relationship, and there is no CALL. Any other query may, so a doubt costs only time.
    """
    tokens = [token for token in _tokens(text) if token.text not in string.whitespace]
    named = {token.name.upper() for token in filter(_is_name, tokens)}
    is_plain = re.fullmatch(_PLAIN, "".join(map(_letter, tokens)))
    return not (is_plain and named.isdisjoint(map(str.upper, names)))


def _letter(token: Token) -> str:
    """M for MATCH, x for a name, 1 for a number of at least 1, and v for any other value."""
    if token.kind == "symbol":
        return token.text
    if _is_name(token):
        unread = token.text.upper() == "CALL" or "\\" in token.text  # a name may have escapes
        return "?" if unread else "M" if token.text.upper() == "MATCH" else "x"
    return "1" if token.text[0] in "123456789" else "v"


def failure(message: str) -> InputError:
    # Engines quote a variable in backticks, which in our messages mark an argument.
    return InputError("The query failed: " + message.replace("`", "'"))


def refusal(what: str) -> InputError:
    return InputError(
        f"Cypher in gcapdb only reads the graph, so {what} is refused. "
        "Change a collection with add, tag, untag and remove."
    )


def timed_out(timeout: float) -> InputError:
    return InputError(
        f"The query was stopped at its time limit of {timeout:g} s. "
        "Narrow it, or allow more time with `timeout`."
    )


def _tokens(text: str) -> list[Token]:
    if not is_text(text) or "\0" in text:
        raise InputError("The query holds characters that are not text. Check its encoding.")
    tokens = []
    for found in _TOKEN.finditer(text):
        kind, part = str(found.lastgroup), found[0]
        if kind == "comment":
            # The engines disagree on where some comments end, so they get none.
            tokens += [Token("symbol", c if c == "\n" else " ") for c in part]
        elif kind == "unclosed":
            raise InputError(f"The query opens {part} and never closes it.")
        elif part == "\\" or _ESCAPED_DELIMITER.search(part):
            raise InputError(
                "The query has a backslash outside a string, or a quote or backslash written "
                "as \\uXXXX. Write the character itself, or pass the text as a parameter."
            )
        else:
            tokens.append(Token(kind, part))
    return tokens


def _check_shape(code: list[Token]) -> None:
    if not code:
        raise InputError("The query is empty. Try: MATCH (t:Term) RETURN t.name LIMIT 5")
    if any(token.text == ";" for token in code):
        raise InputError("The query has several statements. Run them one at a time.")
    words = _PREFIX.sub("", "".join(f"{token.text.upper()} " for token in code), 1).split()
    if not words or words[0] not in _FIRST_CLAUSES + _NEWER_FIRST_CLAUSES:
        raise InputError(
            f"Cypher in gcapdb only reads the graph, so a query that starts with "
            f"{(words or [code[0].text])[0][:40]!r} is refused. "
            f"Start with one of {', '.join(_FIRST_CLAUSES)}."
        )


def _check_access(code: list[Token], position: int, procedures: Collection[str]) -> None:
    """Refuse what starts at `position` if it could reach beyond the graph."""
    words = [token.text.upper() for token in code[position : position + 3]]
    if words[:2] in (["LOAD", "CSV"], ["LOAD", "FROM"]) or words == ["LOAD", "WITH", "HEADERS"]:
        raise refusal(" ".join(words[:2]))
    if _COMMAND.fullmatch(" ".join(words[:2])):  # Cypher 25 lets these follow other clauses
        raise refusal(" ".join(words[:2]))
    if words[0] == "CALL":
        name = _dotted_name(code, position + 1)
        if name and name not in procedures and not _AFTER_A_NAME.fullmatch(name.upper()):
            raise InputError(
                f"CALL {name} is refused. On this store, only the procedures that describe "
                f"or search the graph may be called: {', '.join(procedures)}."
            )
    elif words[0] == "(":
        start = position - 1
        while start >= 2 and code[start - 1].text == "." and _is_name(code[start - 2]):
            start -= 2
        name = _dotted_name(code, start) if start >= 0 else ""
        if "." in name and name not in procedures and not _BUILT_IN_FUNCTIONS.fullmatch(name):
            raise refusal(f"the plug-in function {name}")
        if name.startswith("vector.similarity.") and _reads_packed_vectors(code):
            raise InputError(
                f"A region's vector and a blob's centre are packed bytes, which {name} would "
                "misread. Publish with `vectors`, and compare the images' 'embedding'."
            )


def _reads_packed_vectors(code: list[Token]) -> bool:
    properties = {name.name for dot, name in itertools.pairwise(code) if dot.text == "."}
    names = {token.name for token in code}
    return bool(
        properties & {"vector", "centre"} and names & {"Region", "HAS_REGION", "NEAR", "Blob"}
    )


def _dotted_name(code: list[Token], position: int) -> str:
    parts = []
    while position < len(code) and _is_name(code[position]):
        parts.append(code[position].name.lower())
        if position + 1 == len(code) or code[position + 1].text != ".":
            break
        position += 2
    return ".".join(parts)


def _is_name(token: Token) -> bool:
    return token.kind in ("word", "quoted")


def is_text(text: str) -> bool:
    """Not with lone surrogates, which no store can take."""
    return not re.search("[\ud800-\udfff]", text)


def _parameter(name: str, value: Any, depth: int = 0) -> Any:
    """`value` in built-in types only: the engine's process cannot import a caller's subclass."""
    if hasattr(value, "tolist"):  # numpy's arrays and scalars
        value = value.tolist()
    if depth < limits.NESTING:
        match value:
            case None | bool():
                return value
            case float():
                return float(value)
            case bytes():
                return bytes(value)
            case int() if value.bit_length() < 64:
                return int(value)
            case str() if is_text(value):
                return str.__str__(value)  # str() of an enum's member would be its name
            case list() | tuple() | set() | frozenset():
                return [_parameter(name, item, depth + 1) for item in value]
            case dict() if all(isinstance(key, str) and is_text(key) for key in value):
                return {str.__str__(k): _parameter(name, v, depth + 1) for k, v in value.items()}
    raise InputError(
        f"${name} holds a value that Cypher cannot take. "
        "Give text, a 64-bit number, a boolean, bytes, or a list or map of those."
    )
