"""What a file says of its picture besides keywords: when, where and with what it was taken."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from PIL.ExifTags import GPS, IFD, Base

from gcapdb import limits
from gcapdb.errors import InputError
from gcapdb.images import FileAttributes
from gcapdb.media import is_clip_name
from gcapdb.media.metadata import Embedded, Metadata, iptc_text, read_cues
from gcapdb.media.xmp import Packet

_EXIF, _AUX, _TIFF, _PHOTOSHOP, _XMP = (
    f"{{http://ns.adobe.com/{name}/}}"
    for name in ("exif/1.0", "exif/1.0/aux", "tiff/1.0", "photoshop/1.0", "xap/1.0")
)
_DC = "{http://purl.org/dc/elements/1.1/}"
_LOCATION = "{http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/}Location"
_REGIONS = f"{_PHOTOSHOP}City", f"{_PHOTOSHOP}State", f"{_PHOTOSHOP}Country"
ORIGINAL = f"{_EXIF}DateTimeOriginal", f"{_PHOTOSHOP}DateCreated"
# The fields of XMP, and the numbers of IPTC's and EXIF's, the most direct first.
_FIELDS: Mapping[str, tuple[tuple[str, ...], tuple[int, ...], tuple[int, ...]]] = {
    "taken": ((*ORIGINAL, f"{_XMP}CreateDate"), (), ()),
    "camera": ((f"{_TIFF}Make", f"{_TIFF}Model"), (), (Base.Make, Base.Model)),
    "lens": (("{http://cipa.jp/exif/1.0/}LensModel", f"{_AUX}Lens"), (), (Base.LensModel,)),
    "rating": ((f"{_XMP}Rating",), (), (Base.Rating,)),
    "title": ((f"{_DC}title", f"{_PHOTOSHOP}Headline"), (5, 105), (Base.XPTitle,)),
    "caption": ((f"{_DC}description",), (120,), (Base.ImageDescription,)),
    "places": ((_LOCATION, *_REGIONS), (92, 90, 95, 101), ()),
}
_IPTC_DATE, _IPTC_TIME = 55, 60
_LONGEST = 2_000  # characters, as IPTC allows a caption
# What cameras and importers fill in when nobody has said anything.
_DEFAULT = re.compile(
    r"""[\W_]* | default | untitled | unknown | n/a | 0(\.0)?\ ?mm.* | exif_jpeg\w* | .*dcim\\.*
    | (?-i:[A-Z\ ]*DIGITAL\ (STILL\ )?CAMERA) | sony\ dsc | <.*samsung.*> | created\ with\ .*gimp
    | (_?dsc[fn]?|_?i?mg|dji|gopr|p)_?\d{4,}(\.\w+)?""",
    re.VERBOSE | re.IGNORECASE,
)
# As EXIF, XMP, IPTC and ISO 8601 write it. The zone is dropped, since most cameras give none.
_TIME = re.compile(
    r"""([1-9]\d{3}) (?:[-:/]?(\d\d) (?:[-:/]?(\d\d)
    (?:[T ](\d\d):?(\d\d) (?::?(\d\d) (?:[.,](\d+))?)? \ ?(?:Z|[-+]\d\d(?::?\d\d)?)? )?)?)?""",
    re.VERBOSE | re.ASCII,
)


def read_attributes(metadata: Metadata, encoding: str | None = None) -> FileAttributes:
    """Each from a sidecar, or else from the file. An InputError gives the cause alone."""
    embedded, beside = metadata.embedded, []
    for path in metadata.sidecars.values():
        with suppress(InputError):
            beside.append(metadata.sidecar(path))
    packets = [*beside, embedded.xmp]

    def texts(name: str) -> list[str]:
        """The fields of the first place that has any."""
        tags, records, numbers = _FIELDS[name]
        xmp = [[text for tag in tags for text in p.values(tag)[:1]] for p in packets]
        iptc = [value for n in records for value in embedded.iptc.get(n, ())[:1]]
        exif = [_exif_text(embedded, number) for number in numbers]
        # Editors copy the camera's own fields to XMP, under other spellings.
        preferred = exif if name in ("camera", "lens") else iptc if embedded.iptc_is_newer else []
        order: list[Iterable[Any]] = [*xmp[: len(beside)], preferred, *xmp, iptc, exif]
        return next(filter(None, map(_said, order)), [])

    rating, lens, title, caption = (
        next(iter(texts(name)), None) for name in ("rating", "lens", "title", "caption")
    )
    positions = [*map(_xmp_position, beside), _exif_position(embedded), _xmp_position(embedded.xmp)]
    return FileAttributes(
        taken=next(filter(None, map(iso_time, _times(embedded, beside))), None),
        camera=_camera(texts("camera")),
        lens=lens,
        rating=int(rating[0]) if rating and re.fullmatch(r"[1-5](\.\d*)?", rating) else None,
        position=next(filter(None, positions), None),
        title=title,
        caption=caption,
        place_names=tuple(texts("places")),
        media="video" if is_clip_name(metadata.image.name) else None,
        subtitles=" ".join(x for _, x in read_cues(metadata, encoding))[: limits.WORDS_CHARACTERS],
    )


def file_attributes(image: Path) -> FileAttributes | None:
    """None if the file cannot be read, which its extraction will tell of."""
    with suppress(InputError):
        return read_attributes(Metadata(image))
    return None


def iso_time(text: str) -> str | None:
    """As in '2024-05-01T09:30:00', or None if the text is no time. A period gives its start."""
    if match := _TIME.fullmatch(text.strip()):
        year, month, day, hour, minute, second, fraction = match.groups("")
        clock = f"{hour or '00'}:{minute or '00'}:{second or '00'}.{fraction or '0'}"
        with suppress(ValueError):
            iso = f"{year}-{month or '01'}-{day or '01'}T{clock}"
            return datetime.fromisoformat(iso).isoformat()
    return None


def exif_time(embedded: Embedded) -> str | None:
    original = _exif_text(embedded, Base.DateTimeOriginal)
    fraction = _exif_text(embedded, Base.SubsecTimeOriginal)
    return iso_time(f"{original}.{fraction}") or iso_time(original)


def _times(embedded: Embedded, beside: list[Packet]) -> Iterator[str]:
    camera = exif_time(embedded) or ""
    # Managers correct the clock in a sidecar. A mere copy may lack the second's fraction.
    corrected = (iso_time(text) for packet in beside for text in packet.values(ORIGINAL[0]))
    yield from (time for time in corrected if time and not camera.startswith(time))
    yield camera
    for packet in *beside, embedded.xmp:
        yield from (text for tag in _FIELDS["taken"][0] for text in packet.values(tag))
    for date in map(_text, embedded.iptc.get(_IPTC_DATE, ())):
        yield from (f"{date}T{_text(time)}" for time in embedded.iptc.get(_IPTC_TIME, ()))
        yield date


def _camera(make_and_model: list[str]) -> str | None:
    """'NIKON CORPORATION' and 'NIKON D1X' give 'NIKON D1X'."""
    make, model = (make_and_model[0], make_and_model[-1]) if make_and_model else ("", "")
    brand = make.partition(" ")[0]
    return (model if brand.casefold() in model.casefold() else f"{brand} {model}") or None


def _xmp_position(packet: Packet) -> tuple[float, float] | None:
    """XMP writes '51,30.5N' or '51,30,30N', and some programs '-0.12'."""
    texts = (_text("".join(packet.values(f"{_EXIF}GPS{x}")[:1])) for x in ("Latitude", "Longitude"))
    return _position((text.rstrip("NSEW").split(","), text[-1:]) for text in texts)


def _exif_position(embedded: Embedded) -> tuple[float, float] | None:
    gps = embedded.exif.get(IFD.GPSInfo)
    axes = (GPS.GPSLatitude, GPS.GPSLatitudeRef), (GPS.GPSLongitude, GPS.GPSLongitudeRef)
    if not isinstance(gps, dict):
        return None
    return _position((gps.get(angle), _text(gps.get(side))) for angle, side in axes)


def _position(axes: Iterable[tuple[Any, str]]) -> tuple[float, float] | None:
    """From degrees, minutes and seconds. A camera with no fix writes zeros, or 0/0."""
    found = []
    with suppress(TypeError, ValueError):
        for angle, side in axes:
            degrees, *rest = map(float, angle)
            more = sum(x / 60**n for n, x in enumerate(rest[:2], 1) if x > 0)  # not 0/0 either
            sign = -1 if side[:1] in ("S", "W") or degrees < 0 else 1
            found.append(sign * (abs(degrees) + more))
        if any(found) and abs(found[0]) <= 90 and abs(found[1]) <= 180:
            return found[0], found[1]
    return None


def _said(values: Iterable[object]) -> list[str]:
    return list(dict.fromkeys(x for x in map(_text, values) if not _DEFAULT.fullmatch(x)))


def _exif_text(embedded: Embedded, number: int) -> str:
    value = embedded.exif.get(number, "")
    if number == Base.XPTitle and isinstance(value, bytes):
        return _text(value.decode("utf-16-le", "ignore"))
    # Pillow takes the bytes for Latin-1, though most programs write UTF-8.
    return _text(value.encode("latin-1", "replace") if isinstance(value, str) else value)


def _text(value: object) -> str:
    text = iptc_text(value.partition(b"\0")[0]) if isinstance(value, bytes) else str(value)
    return " ".join(text.partition("\0")[0][:_LONGEST].split())
