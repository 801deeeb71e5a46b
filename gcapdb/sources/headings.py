"""The names that people give to the columns of a table, or the keys of a JSON row."""

import re
import unicodedata
from functools import lru_cache

_IMAGE = "image|img|photo|picture|pic|foto|bild|imagen|immagine"
_FILE = "file|filename|filepath|path|datei|dateiname|pfad|fichier|archivo|bestand"
IMAGE = re.compile(f"({_IMAGE})s?(name|id)?|({_IMAGE}|source|relative|full)?({_FILE})s?")
ID = re.compile("id|name|key")
BLOBS = re.compile("blobs?")
TAGS = re.compile(
    r"(xmp|iptc|dc|xp|image|photo)?(tag|keyword|label|term)s?(list|name|names)?\d*"
    r"|(schlag|stich)(wort|worter|worte)\d*|motscles?|etiquetas?|palabrasclave|trefwoorden"
)
# Taken for the tags only when no column has a name from the list above.
KINDS = re.compile(
    r"(xmp|dc|hierarchical)?subjects?|class(es|name|names)?|categor(y|ies)(name|names)?"
    r"|kategorien?|annotations?|words?|objects|topics?"
)
FOLDER = re.compile("folder|directory|dir|ordner")
PRESENT = re.compile("present|value|confidence")  # 0 beside a tag says that it does not apply
COUNTER = re.compile(r"id|index|no|nr|row|number|unnamed\d*|rating|stars")
# Never taken for the tags, unless the user says so.
FACTS = re.compile(
    rf"|{COUNTER.pattern}|{FOLDER.pattern}|.*(date|time|timestamp|url|size)|datum|created|modified"
    r"|taken|year|width|height|bytes|notes?|comments?|remarks?|author|photographer"
    r"|creator|camera|licen[cs]e|copyright|source|split|score|confidence"
)


@lru_cache(maxsize=4096)
def heading(text: str) -> str:
    """'File name', 'file_name' and 'FILENAME' are one heading. A note in brackets is dropped."""
    bare = re.sub(r"(?<=.)[(\[][^()\[\]]*[)\]]", "", text[:200])
    return "".join(c for c in unicodedata.normalize("NFKD", bare).casefold() if c.isalnum())


def is_named(pattern: re.Pattern[str], text: str) -> bool:
    return pattern.fullmatch(heading(text)) is not None
