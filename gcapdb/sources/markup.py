"""Parsing XML that comes from users' files. Entities are never expanded."""

import io
from contextlib import suppress
from typing import IO, Any
from xml.parsers import expat

from lxml import etree

from gcapdb import limits
from gcapdb.errors import InputError

_DOCTYPE = "has a DOCTYPE, whose entities gcapdb does not expand"
_TOO_DEEP = f"is nested more than {limits.NESTING} levels deep"


class _RootReached(Exception):
    pass


def parse_xml(data: bytes) -> Any:
    """The root element. An InputError gives the cause alone."""
    refuse_doctype(io.BytesIO(data))
    parser = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True)
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        deep = "depth" in error.msg
        raise InputError(_TOO_DEEP if deep else f"is not well-formed XML ({error.msg})") from error
    if root.getroottree().docinfo.doctype:  # in an encoding that expat does not know
        raise InputError(_DOCTYPE)
    if root.xpath(f"boolean({'/*' * (limits.NESTING + 1)})"):
        raise InputError(_TOO_DEEP)
    return root


def refuse_doctype(stream: IO[bytes]) -> None:
    """Reads no further than the root's tag, and leaves other faults to the real parser."""

    def doctype(*_: object) -> None:
        raise InputError(_DOCTYPE)

    def element(*_: object) -> None:
        raise _RootReached

    parser = expat.ParserCreate()
    parser.StartDoctypeDeclHandler = doctype
    parser.StartElementHandler = element
    with suppress(_RootReached, expat.ExpatError, ValueError, LookupError):
        size = 2048
        while chunk := stream.read(size):
            parser.Parse(chunk)
            size = min(2 * size, 2**24)  # expat scans an unfinished token anew for each chunk
