"""When a picture was taken, by the camera's clock."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from PIL.ExifTags import Base

from gcapdb.errors import InputError
from gcapdb.media.metadata import Embedded, read_embedded, sidecars

ORIGINAL = (
    "{http://ns.adobe.com/exif/1.0/}DateTimeOriginal",
    "{http://ns.adobe.com/photoshop/1.0/}DateCreated",
)
_DATES = (*ORIGINAL, "{http://ns.adobe.com/xap/1.0/}CreateDate")  # which may be a scan's
_IPTC_DATE, _IPTC_TIME = 55, 60
_DATE_FIELD = re.compile(rb":(DateTimeOriginal|DateCreated|CreateDate)\b")
# As EXIF, XMP, IPTC and ISO 8601 write it. The zone is dropped, since most cameras give none.
_TIME = re.compile(
    r"""([1-9]\d{3}) (?:[-:/]?(\d\d) (?:[-:/]?(\d\d)
    (?:[T ](\d\d):?(\d\d) (?::?(\d\d) (?:[.,](\d+))?)? \ ?(?:Z|[-+]\d\d(?::?\d\d)?)? )?)?)?""",
    re.VERBOSE | re.ASCII,
)


def iso_time(text: str) -> str | None:
    """As in '2024-05-01T09:30:00', or None if the text is no time. A period gives its start."""
    if match := _TIME.fullmatch(text.strip()):
        year, month, day, hour, minute, second, fraction = match.groups("")
        clock = f"{hour or '00'}:{minute or '00'}:{second or '00'}.{fraction or '0'}"
        with suppress(ValueError):
            iso = f"{year}-{month or '01'}-{day or '01'}T{clock}"
            return datetime.fromisoformat(iso).isoformat()
    return None


def capture_time(image: Path) -> str | None:
    """The first valid time in the image's metadata. An InputError gives the cause alone."""
    return next(filter(None, map(iso_time, _times(image, read_embedded(image)))), None)


def exif_time(embedded: Embedded) -> str | None:
    original = _text(embedded.exif.get(Base.DateTimeOriginal))
    fraction = _text(embedded.exif.get(Base.SubsecTimeOriginal))
    return iso_time(f"{original}.{fraction}") or iso_time(original)


def _times(image: Path, embedded: Embedded) -> Iterator[str]:
    beside, camera = sidecars(image), exif_time(embedded) or ""
    sources: list[Path | bytes] = [*beside, *filter(_DATE_FIELD.search, embedded.packets)]
    dates: list[str] = []
    for source in sources:
        from gcapdb.media.xmp import Packet, read_sidecar

        with suppress(InputError):
            packet = read_sidecar(source) if isinstance(source, Path) else Packet(source)
            dates += (text for tag in _DATES for text in packet.values(tag))
            # Managers correct the clock in a sidecar. A mere copy may lack the second's fraction.
            corrected = map(iso_time, packet.values(ORIGINAL[0]) if source in beside else ())
            yield from (time for time in corrected if time and not camera.startswith(time))
    yield camera
    yield from dates
    for date in map(_text, embedded.iptc.get(_IPTC_DATE, ())):
        yield from (f"{date}T{_text(time)}" for time in embedded.iptc.get(_IPTC_TIME, ()))
        yield date


def _text(value: object) -> str:
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return text.partition("\0")[0].strip()
