"""Feed the readers mutated files, and report anything they raise that is not a GcapError.

    python benchmarks/fuzz.py table --minutes 10

Each round depends only on the seed and its own number. An input that fails, or takes too much time
or memory, is saved, and the exit status is then 1. After a crash or a hang it is still in the
folder that is printed first.
"""

import argparse
import faulthandler
import io
import itertools
import json
import logging
import math
import random
import resource
import struct
import sys
import tempfile
import time
import traceback
import zipfile
from collections import Counter
from datetime import datetime
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import openpyxl
import rdflib
import tifffile
from PIL import Image, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

import gcapdb
import gcapdb.media.clips  # which silences FFmpeg, if it comes before the first clip
from gcapdb import limits
from gcapdb.errors import GcapError
from gcapdb.images import Item, attributes_of
from gcapdb.media import is_image_name
from gcapdb.media.attributes import iso_time, read_attributes
from gcapdb.media.decode import load_picture, load_pictures
from gcapdb.media.fingerprint import fingerprint
from gcapdb.media.keywords import KeywordChange, read_keywords
from gcapdb.media.metadata import Metadata
from gcapdb.media.writing import Manager, write_sidecar
from gcapdb.sources import ReadOptions, read_items
from gcapdb.sources.keyword_list import keyword_list, read_terms
from gcapdb.vocabulary import storable, term_key, term_name

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from raw_files import BYTE, TEXT, UNDEFINED, as_jpeg, dng

TESTS = Path(__file__).parents[1] / "tests"
XMP = """<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:dc="http://purl.org/dc/elements/1.1/"
 xmlns:lr="http://ns.adobe.com/lightroom/1.0/" xmlns:d="http://www.digikam.org/ns/1.0/"
 xmlns:g="urn:gcapdb:xmp:1/">
<dc:subject><rdf:Bag>
<rdf:li>sky</rdf:li>
<rdf:li>Föhr</rdf:li>
<rdf:li><rdf:value>guess</rdf:value></rdf:li>
</rdf:Bag></dc:subject>
<lr:hierarchicalSubject><rdf:Bag><rdf:li>Trip|Föhr</rdf:li></rdf:Bag></lr:hierarchicalSubject>
<d:TagsList><rdf:Seq><rdf:li>Trip/Föhr</rdf:li><rdf:li>AC/DC</rdf:li></rdf:Seq></d:TagsList>
<g:machineTerms><rdf:Bag><rdf:li>guess</rdf:li></rdf:Bag></g:machineTerms>
</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>""".encode()
# Attributes, a face, and the keyword fields of Windows and ACDSee.
OTHER_XMP = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:e="http://ns.adobe.com/exif/1.0/" xmlns:a="http://ns.acdsee.com/iptc/1.0/"
 xmlns:w="http://ns.microsoft.com/photo/1.0/"
 xmlns:m="http://www.metadataworkinggroup.com/schemas/regions/"
 xmlns:x2="http://ns.adobe.com/xap/1.0/" xmlns:p="http://ns.adobe.com/photoshop/1.0/"
 xmlns:dc="http://purl.org/dc/elements/1.1/" x2:Rating="4" p:City="Rome"
 e:GPSLatitude="41,53.5N" e:GPSLongitude="12,29,30E"
 e:DateTimeOriginal="2024-05-01T09:30:00.25+02:00">
<dc:title><rdf:Alt><rdf:li xml:lang="x-default">At the fountain</rdf:li></rdf:Alt></dc:title>
<w:LastKeywordXMP><rdf:Bag><rdf:li>Trip/Rome</rdf:li></rdf:Bag></w:LastKeywordXMP>
<a:categories>&lt;Categories>&lt;Category Assigned="1">sky&lt;/Category>&lt;/Categories>
</a:categories>
<m:Regions rdf:parseType="Resource"><m:RegionList><rdf:Bag>
<rdf:li><rdf:Description m:Name="Ada" m:Type="Face"/></rdf:li>
</rdf:Bag></m:RegionList></m:Regions>
</rdf:Description></rdf:RDF></x:xmpmeta>"""
IPTC = b"\x1c\x02\x19\0\x03sky\x1c\x02\x37\0\x0820240501\x1c\x02\x3c\0\x0b093000+0200"
TAKEN = "2024:05:01 09:30:00"
WINDOWS = "sky;Föhr".encode("utf-16-le")
KEYWORD_LIST = "[Places]\n\tFöhr\n\t\t{Foehr}\n\t\tWyk\nsky\n\t{heaven}\n"
TAG_FILES = ("sky\nTrip|Föhr\n", "sky, sun\n", '["sky", "sun"]', "0 0.5 0.5 0.1 0.2\n")
THESAURUS = """@prefix : <http://example.invalid/t/> .
@prefix s: <http://www.w3.org/2004/02/skos/core#> .
@prefix xl: <http://www.w3.org/2008/05/skos-xl#> .
:a a s:Concept; s:prefLabel "Animals"@en, "Tiere"@de; s:narrower :cat, :dog .
:cat s:prefLabel "Cat"@en; s:altLabel "kitty"@en, "sky"; s:broader :pet; s:scopeNote "At home" .
:dog xl:prefLabel [ xl:literalForm "cat"@en-GB ]; s:hiddenLabel "Föhr | Wyk" .
:pet s:prefLabel "Pets"; s:broader :hen . :hen s:prefLabel "Hen"@de; s:broader :pet .
"""
# For thesauri that are sound as RDF, and odd as vocabularies.
ODD_LABELS = (
    *("sky", "Sky", "sun", "a|b", "a/b", "/a/b", "|", " ", "\u0344", "[x]", "{x}", "*", "a\tb"),
    *("darktable", "_digikam_root_tag_", "x" * 499, "y" * 999, "z" * 1_001, "\0", "sky (1)"),
)
SUBTITLES = {
    "v.srt": "1\n00:00:00,500 --> 00:00:01,000\nUn <i>héron</i>\n\n"
    "2\n00:00:04,200 --> 00:00:05,000\nx",
    "v.vtt": "WEBVTT\n\nNOTE x\n\n00:00.500 --> 00:01.000 line:0\n<v Ann>A <00:00.700>&#39;b\n",
    "v.ass": "[Script Info]\n[V4+ Styles]\n[Events]\n"
    "Dialogue: 0,0:00:00.50,0:00:01.00,Default,,0,0,0,,{\\i1}A heron\\Nat sea\n",
}
LABELS = b'<labels><label name="sky"/>\n<label name="Big Ben"/></labels>'
ARFF = """@relation r
@attribute C1 {0,1}
@attribute C2 numeric
@attribute sky {0,1}
@attribute 'Big Ben' {1,0}
@data
1,2,0,1
{0 1,2 1} % é
""".encode()
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}],
    "categories": [{"id": 1, "name": "sky"}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1]}],
}
TABLES = (
    'image,tags\na.jpg,sky;Föhr\nb.jpg,"Smith, John;Trip|2024"\n',
    "My photos\n\nFile;Keyword\n.\\a.jpg;sky\na.jpg;café, sun\nb;'=1\n",
    "id\timage\tsky\tsun\n1\ta.jpg\t1\t0\n2\tb.jpg\tx\t\n",
    "sep=,\nfile_name,labels\na.jpg,\"['sky', 'sun']\"\n",
    "blobs,tags\n1;2;3,sky|sun\n4,sun|sea\n",
    "a.jpg,небо,sun\nb.jpg,sea\n",
    "image,tags,city,taken\na.jpg,sky,Rome;Wyk,2024-05-01 09:30\nb.jpg,sun,,2024\n",
)
DESCRIBED = {
    "t.csv": 'sku,image,tags,city,depth,at,notes\n7,a.jpg,sky,Rome,"2,5","51.5, -0.1",Deep down\n'
    "7,a.jpg,sun,Wyk,,,More\nB-2,b.jpg,sun,,1e3,51 7,\n",
    "t.jsonl": '{"sku": 7, "image": "a.jpg", "city": ["Rome"], "depth": 2.5, "at": [51.5, -0.1], '
    '"notes": "Deep"}\n{"sku": "x", "regions": [[1]], "numbers": {"n": 1e3, "position": "1;2"}, '
    '"words": {"w": ["a", 2]}, "facets": {"f": 1.0}}\n',
}
COLUMNS = ReadOptions(
    facets={"place": "city"},
    numbers={"depth": "depth", "position": "at"},
    words={"notes": "notes"},
    id_column="sku",
)
RECORDS = (
    '{"image": "x", "tags": ["sky", "é"], "regions": [[0.1, 2], [3, 4e5]]}\n'
    '{"image": 7, "tags": "sky;sun", "regions": {"audio": [[1]], "scene": [2, 3]}}\n',
    '{"file_name": "a.jpg", "text": "sky, sun"}\n{"file_name": "b.jpg", "objects": {"label": [1]}}',
    '[{"image": "a.jpg", "tags": ["sky"]},\n{"image": "b.jpg", "tags": null}]',
    '{"a.jpg": ["sky"], "b.jpg": {"tags": "sun"}}',
    '{"image": "a.jpg", "tags": ["sky"], "city": "Rome;Wyk", "taken": "2024-05-01T09:30"}\n'
    '{"image": "x", "regions": [[1, 2]], "facets": {"lens": [50, "wide"]}, "taken": 2024}\n',
    json.dumps(COCO, indent=1),
)
TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#%&',-./:;<=>?@[\\]{|}~\x1a\x80\xff"),
    *b'null true NaN -1 1e999 1.5 [] {} "" \\ud800 \\u0000 .. ~/ C:\\ file:// %00'.split(),
    *b"image tags regions blobs a.jpg @data &e; &#0; <!--c--> <?p?> <![CDATA[ <rdf:li/>".split(),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\xed\xa0\x80", "²٣İß\u2028\u0344".encode(), b"9" * 5000),
    *(b'<!DOCTYPE x [<!ENTITY e "e">]>', b'<?xml version="1.0" encoding="shift_jis"?>'),
]
# The source that is added for each file that is only read beside it.
READ_THROUGH = {"a.xmp": "a.jpg", "a.txt": "a.jpg", "t.xml": "t.arff"}
READ_THROUGH |= dict.fromkeys(SUBTITLES, "v.mp4")
READERS = (
    *("table", "jsonl", "columns", "arff", "text", "skos"),
    *("xmp", "metadata", "pixels", "psd", "clips", "subtitles"),
)
BINARY = ("metadata", "pixels", "psd", "clips")
FIELDS = (0, 1, 2, 7, 255, 30_000, 2**16 - 1, 2**24, 2**31 - 1, 2**31, 2**32 - 1)
MOST_SECONDS, MOST_KILOBYTES = 5, 2**21  # of the processor for one input, and of memory
OPTIONS = [
    *[ReadOptions()] * 12,
    *(ReadOptions(encoding=name) for name in ("utf-16", "cp932", "utf-7")),
    *[ReadOptions(facets={"place": "city"})] * 2,
    ReadOptions(image_column="1", tags_column="2"),
    ReadOptions(tags_column="tags", separator=" ", ignore=("s*", "[")),
]


def samples(reader: str, folder: Path) -> list[tuple[str, bytes]]:
    """Sound files to start from, by name."""
    if reader == "table":
        encodings = ("utf-8", "utf-8", "utf-16", "cp1252", "cp1251")
        texts = [text.encode(code, "replace") for text in TABLES for code in encodings]
        return [*(("t.csv", text) for text in texts), ("t.xlsx", workbook())]
    if reader == "jsonl":
        return [(name, text.encode()) for name in ("t.jsonl", "t.json") for text in RECORDS]
    if reader in ("columns", "subtitles"):
        texts = DESCRIBED if reader == "columns" else SUBTITLES
        return [(name, text.encode()) for name, text in texts.items()]
    if reader == "skos":
        graph = rdflib.Graph().parse(data=THESAURUS)
        texts = [THESAURUS, *(graph.serialize(format=x) for x in ("xml", "pretty-xml", "nt"))]
        return [("t.ttl", text.encode()) for text in texts] + [("odd.ttl", b"")] * 4
    if reader == "clips":
        return clips(folder)
    if reader == "psd":
        return [("p.psd", photoshop(packed)) for packed in (False, True)]
    if reader == "arff":
        return [*[("t.arff", ARFF)] * 4, ("t.xml", LABELS)]
    if reader == "pixels":
        return pictures()
    if reader == "text":
        files = [*[("keywords.txt", KEYWORD_LIST)] * 4, *(("a.txt", text) for text in TAG_FILES)]
        return [(name, text.encode(code)) for name, text in files for code in ("utf-8", "utf-16")]
    if reader == "metadata":
        return [*map(photo, ("JPEG", "WEBP", "TIFF", "PNG")), *raw_photos()]
    return [*[("a.xmp", XMP)] * 3, ("a.xmp", OTHER_XMP)]


def workbook() -> bytes:
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in (["image", "tags"], ["a.jpg", "sky;sun"], ["b.jpg", 1.1]):
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def photo(kind: str) -> tuple[str, bytes]:
    file, exif, text = io.BytesIO(), Image.Exif(), PngImagePlugin.PngInfo()
    exif[Base.XPKeywords] = WINDOWS
    exif.update({Base.Make: "Acme", Base.Model: "Acme 1", Base.Rating: 3, Base.XPTitle: WINDOWS})
    exif[IFD.Exif] = {Base.DateTimeOriginal: TAKEN, Base.LensModel: "50 mm"}
    exif[IFD.GPSInfo] = {GPS.GPSLatitude: (41, 53, 30), GPS.GPSLongitude: (12, 29, 0)}
    text.add_itxt("XML:com.adobe.xmp", OTHER_XMP.decode())
    metadata: dict[str, dict] = {
        "TIFF": {"tiffinfo": {Base.XMLPacket: XMP}},
        "PNG": {"pnginfo": text, "exif": exif},
    }
    Image.new("RGB", (2, 2)).save(file, kind, **metadata.get(kind, {"xmp": XMP, "exif": exif}))
    return f"c.{kind.lower()}", file.getvalue()


def raw_photos() -> list[tuple[str, bytes]]:
    """Two that keep their metadata in TIFF's fields, and one that is searched for it."""
    pixels = np.zeros((24, 32, 3), np.uint8)
    camera = {Base.DateTimeOriginal: (TEXT, TAKEN.encode()), Base.XPKeywords: (BYTE, WINDOWS)}
    edited = {Base.XMLPacket: (BYTE, OTHER_XMP), Base.IPTCNAA: (UNDEFINED, IPTC)}
    return [
        ("c.dng", dng(pixels, fields=camera)),
        ("c.dng", dng(pixels, fields=edited)),
        ("c.raf", b"FUJIFILMCCD-RAW " + photo("JPEG")[1]),
    ]


def pictures() -> list[tuple[str, bytes]]:
    pixels = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)
    tiff, floats = io.BytesIO(), pixels[:4, :4].astype(np.float16)
    tifffile.imwrite(tiff, floats, photometric="rgb", compression="zlib", predictor=True)
    return [
        ("p.dng", dng(pixels)),
        ("p.dng", dng(pixels, pixels, 6)),
        ("p.jxl", imagecodecs.jpegxl_encode(pixels[:8, :8])),
        ("p.jxl", imagecodecs.jpegxl_encode_jpeg(as_jpeg(pixels))),
        ("p.tif", tiff.getvalue()),
        ("p.jpg", as_jpeg(pixels)[:-2]),
    ]


def photoshop(packed: bool) -> bytes:
    """Four planes of 8 × 4 pixels, plain or in PackBits."""
    blocks = {0x424: XMP, 0x404: IPTC, 0x422: Image.Exif().tobytes()[6:]}
    resources = b"".join(
        struct.pack(">4sHHI", b"8BIM", number, 0, len(data)) + data + bytes(len(data) % 2)
        for number, data in blocks.items()
    )
    header = struct.pack(">4sH6xHIIHHII", b"8BPS", 1, 4, 4, 8, 8, 3, 0, len(resources))
    planes = b"\0\2" * 16 + b"\xf9\x80" * 16 if packed else bytes(range(128))
    return header + resources + struct.pack(">IH", 0, packed) + planes


def clips(folder: Path) -> list[tuple[str, bytes]]:
    codecs = {"mp4": "mp4v", "mov": "mp4v", "mkv": "mp4v", "avi": "MJPG", "mpg": "mpg2"}
    for suffix, codec in codecs.items():
        path = folder / f"v.{suffix}"
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, (32, 16))
        for n in range(20):
            writer.write(np.tile(np.arange(32, dtype=np.uint8)[:, None] * n, (16, 1, 3)))
        writer.release()
    made = [*folder.glob("v.*"), *(TESTS / "sources").glob("*.mp4")]
    return [(f"p{path.suffix}", path.read_bytes()) for path in sorted(made)]


def odd_thesaurus(rng: random.Random) -> bytes:
    lines = []
    for concept in rng.choices(range(8), k=rng.randrange(1, 12)):
        kind = rng.choice(["prefLabel", "prefLabel", "altLabel", "scopeNote"])
        label = json.dumps(rng.choice(ODD_LABELS)) + rng.choice(["", "@en", "@de"])
        lines.append(f":{concept} s:{kind} {label}; s:broader :{rng.randrange(10)} .")
    return "\n".join([*THESAURUS.splitlines()[:2], *lines]).encode()


def overwrite(data: bytes, rng: random.Random) -> bytes:
    """Sizes and counts in place, since an insertion spoils every later offset."""
    changed = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 4))):
        start = rng.randrange(rng.choice((32, 600, len(data)))) * rng.choice((1, -1)) % len(data)
        field = rng.choice(FIELDS).to_bytes(4)[-rng.choice((1, 2, 4)) :][:: rng.choice((1, -1))]
        changed[start : start + len(field)] = field
    return bytes(changed)


def mutated(reader: str, name: str, data: bytes, rng: random.Random) -> bytes:
    if name == "odd.ttl":
        return odd_thesaurus(rng)
    if reader in BINARY and rng.random() < 0.7:
        return overwrite(data, rng)
    return (mutate_workbook if name.endswith(".xlsx") else mutate)(data, rng)


def mutate(data: bytes, rng: random.Random) -> bytes:
    for _ in range(rng.choice((1, 1, 1, 2, 3, 8))):
        start = rng.randrange(len(data) + 1)
        end = min(len(data), start + rng.choice((0, 0, 1, 1, 2, 5, 20, 200)))
        lines = data.splitlines(keepends=True) or [b""]
        if rng.random() < 0.15:
            lines[rng.randrange(len(lines))] = rng.choice(lines) * rng.randrange(3)
            data = b"".join(lines)
            continue
        repeated = data[start:end] * rng.choice((2, 2, 70, 1100))
        token = rng.choice(TOKENS)
        piece = rng.choice((b"", token, token, token, rng.randbytes(end - start), repeated))
        data = (data[:start] + piece + data[end:])[: 2**18]
    return data


def mutate_workbook(data: bytes, rng: random.Random) -> bytes:
    """One part at a time, since a change to the archive itself only fails its checksum."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w") as new:
        chosen = rng.choice([name for name in old.namelist() if name.startswith("xl/")])
        for name in old.namelist():
            new.writestr(name, mutate(old.read(name), rng) if name == chosen else old.read(name))
    return file.getvalue()


def check(item: Item) -> None:
    """What the store relies on."""
    assert (item.path is None) != (item.regions is None) and (item.path or item.id)
    assert item.path is None or (item.path.is_absolute() and item.path.is_file())
    assert b"\0" not in "".join([item.id or str(item.path), *item.tags]).encode()
    assert len({term_key(tag) for tag in item.tags}) == len(item.tags) <= limits.TAGS_PER_IMAGE
    assert all(tag and tag == term_name(tag) for tag in item.tags)
    in_file = item.in_file.with_shape(3, 2) if item.in_file else {}
    for (kind, name), value in [*attributes_of(item).items(), *in_file.items()]:
        if kind == "numbers":
            assert value is None or all(map(math.isfinite, np.ravel(value)))
        else:
            assert name and all(value) and b"\0" not in "".join([name, *value]).encode()
    check_time(iso_time(item.taken or ""))
    for region in item.regions or ():
        assert region.blob or (region.vector.ndim == 1 and np.isfinite(region.vector).all())


def check_time(taken: str | None) -> None:
    assert taken is None or datetime.fromisoformat(taken).isoformat() == taken


def import_thesaurus(path: Path) -> str:
    """Each concept becomes one term, a second import changes nothing, and no tag is lost."""
    uris = sorted(storable(record.uri) for record in read_terms(path, None))
    with tempfile.TemporaryDirectory() as folder, gcapdb.open(f"{folder}/a.gcap") as photos:
        photos.add({"image": "a", "regions": [[1]], "tags": ["sky"]}, preset="paper")
        first = photos.import_terms(path)
        assert sorted(term.uri for term in first) == uris
        assert photos.import_terms(path) == first
        assert (len(photos.export()[0]["tags"]), photos.check()) == (1, [])
    return "read"


def exercise(path: Path, options: ReadOptions) -> str:
    if path.name == "keywords.txt":
        records = {record.key: record for record in read_terms(path, None)}
        names = [record.name for record in records.values()]
        assert b"\0" not in keyword_list(names, records).encode()
        return "read"
    if path.suffix == ".ttl":
        return import_thesaurus(path)
    source = path.with_name(READ_THROUGH.get(path.name, path.name))
    entries = list(read_items(source, options))
    items = [entry for entry in entries if isinstance(entry, Item)]
    for item in items:
        check(item)
    if is_image_name(source.name):
        check_time(read_attributes(Metadata(source)).taken)
    if path.stem == "p":
        assert fingerprint(path).digest
        for picture in load_picture(path, 16), *load_pictures(path, 16):
            assert picture.image.mode == "RGB" and min(picture.width, picture.height) > 0
            assert picture.second is None or 0 <= picture.second < math.inf
    if path.suffix == ".xmp" and items:
        before = {term_key(tag) for tag in read_keywords(source).given()}
        change = KeywordChange(["New|one"], ["Guessed"], ["sky"])
        write_sidecar(source, change, Manager(), dry_run=False, create=True)
        after = {term_key(tag) for tag in read_keywords(source).given()}
        assert after == before - {"sky"} | {"new|one"}
        assert write_sidecar(source, change, Manager(), dry_run=False, create=True) is None
    return "read" if len(items) == len(entries) else "skipped rows"


def run_round(folder: Path, name: str, data: bytes, options: ReadOptions) -> str:
    for file, content in {"t.arff": ARFF, "t.xml": LABELS, name: data}.items():
        (folder / file).write_bytes(content)
    faulthandler.dump_traceback_later(20 * MOST_SECONDS, exit=True)
    began, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    try:
        outcome = exercise(folder / name, options)
    except GcapError:
        outcome = "refused"
    finally:
        faulthandler.cancel_dump_traceback_later()
        (folder / name).unlink()
    assert time.process_time() - began < MOST_SECONDS
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss <= max(before, MOST_KILOBYTES)
    return outcome


def fuzz(reader: str, minutes: float, seed: int, folder: Path) -> Counter[str]:
    for name in ("a.jpg", "b.jpg"):
        Image.new("RGB", (2, 2)).save(folder / name)
    (folder / "v.mp4").write_bytes((TESTS / "sources/turned.mp4").read_bytes())
    seeds, outcomes, seen = samples(reader, folder), Counter[str](), set()
    deadline = time.process_time() + 60 * minutes
    for number in itertools.takewhile(lambda _: time.process_time() < deadline, itertools.count()):
        rng = random.Random(f"{seed}:{number}")
        name, data = rng.choice(seeds)
        data = mutated(reader, name, data, rng)
        options = COLUMNS if reader == "columns" else rng.choice(OPTIONS)
        try:
            outcomes[run_round(folder, name, data, options)] += 1
        except Exception as error:
            outcomes["failed"] += 1
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (frame.filename, frame.lineno) not in seen:
                seen.add((frame.filename, frame.lineno))
                kept = Path(tempfile.mkdtemp(prefix="gcapdb-fuzz-")) / name
                kept.write_bytes(data)
                print(f"round {number} failed on {kept}\n{traceback.format_exc()}", flush=True)
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("readers", nargs="+", choices=READERS)
    parser.add_argument("--minutes", type=float, default=10, help="of the processor, for each")
    parser.add_argument("--seed", type=int, default=0)
    arguments, failed = parser.parse_args(), 0
    logging.disable(logging.ERROR)  # damaged files cause thousands of warnings
    faulthandler.enable()
    for reader in arguments.readers:
        with tempfile.TemporaryDirectory() as top:
            (folder := Path(top) / "photos").mkdir()
            print(f"{reader}: in {folder}", flush=True)
            outcomes = fuzz(reader, arguments.minutes, arguments.seed, folder)
        print(f"{reader}: {outcomes.total():,} inputs, {dict(sorted(outcomes.items()))}")
        failed += outcomes["failed"]
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
