import io
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from raw_files import BYTE, SHORT, TEXT, UNDEFINED, dng

from gcapdb.errors import InputError
from gcapdb.media.decode import load_picture
from gcapdb.media.formats import open_other
from gcapdb.sources import ReadOptions, read_items

RED, GREEN, BLUE, BLACK = (250, 0, 0), (0, 250, 0), (0, 0, 250), (0, 0, 0)
CORNERS = np.array([[RED, GREEN], [BLUE, BLACK]], dtype=np.uint8)
UPRIGHT = CORNERS.repeat(32, axis=0).repeat(48, axis=1)
# What a camera stores, from EXIF's definition of where row 0 and column 0 lie.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: UPRIGHT[:, ::-1].swapaxes(0, 1),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: UPRIGHT[::-1].swapaxes(0, 1),
}


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    file.seek(0)
    return file


def assert_corners(picture, expected=CORNERS):
    pixels = np.asarray(picture.image).astype(int)
    height, width, _ = pixels.shape
    corners = pixels[np.ix_([height // 4, 3 * height // 4], [width // 4, 3 * width // 4])]
    assert picture.image.mode == "RGB"
    assert np.abs(corners - expected).max() < 20


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_rotation_comes_out_upright(tmp_path, kind, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path = tmp_path / "photo"
    Image.fromarray(STORED[orientation]).save(path, kind, exif=exif)
    picture = load_picture(path, 32)
    assert (picture.width, picture.height, picture.image.size) == (96, 64, (48, 32))
    assert_corners(picture)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("CMYK", "JPEG"), ("CMYK", "TIFF"), ("P", "GIF"), ("P", "PNG"), ("RGB", "BMP")],
)
def test_colour_modes_keep_their_colours(mode, kind):
    assert_corners(load_picture(saved(Image.fromarray(UPRIGHT).convert(mode), kind), 16))


def test_heic_is_turned_once_and_has_its_keywords():
    # STORED[6], saved with pillow-heif's encoder: 'sky' is in its XMP, 'sun' in its EXIF.
    path = Path(__file__).with_name("corners.heic")
    picture = load_picture(path, 16)
    assert (picture.width, picture.height) == (96, 64)
    assert_corners(picture)
    assert [item.tags for item in read_items(path, ReadOptions())] == [("sky", "sun")]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.array([[0, 257 * 64, 65535]], dtype="<u2"), "PNG"),
        (np.array([[0, 257 * 64, 65535]], dtype=">u2"), "TIFF"),
        (np.array([[0, 64_000, 255_000]], dtype=np.int32), "TIFF"),
        (np.array([[np.nan, 64 / 255, 1]], dtype=np.float32), "TIFF"),
        (np.array([[0, 64, 255]], dtype=np.uint8), "PNG"),
    ],
)
def test_deep_grey_is_scaled_not_clipped(values, kind):
    picture = load_picture(saved(Image.fromarray(values), kind), 224)
    assert np.asarray(picture.image)[0].tolist() == [[0] * 3, [64] * 3, [255] * 3]


@pytest.mark.parametrize(
    ("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})]
)
def test_transparency_shows_white(mode, options):
    picture = load_picture(saved(Image.new(mode, (3, 2)), "PNG", **options), 224)
    assert (np.asarray(picture.image) == 255).all()


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("size", [(1, 1), (3, 5000), (447, 449), (1601, 1203), (4000, 130)])
def test_reduction_keeps_the_area_asked_for(kind, size):
    picture = load_picture(saved(Image.new("L", size), kind), 100)
    area = picture.image.width * picture.image.height
    assert (picture.width, picture.height) == size
    assert min(size[0] * size[1], 100**2) <= area < 4.2 * 100**2


def test_reducing_in_bands_equals_reducing_at_once():
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(2301, 2003), dtype="u1"))
    picture = load_picture(saved(image, "BMP"), 300)
    assert picture.image.tobytes() == image.reduce(7).convert("RGB").tobytes()


def test_threads_get_the_same_pixels():
    data = saved(Image.fromarray(UPRIGHT), "JPEG").read()
    with ThreadPoolExecutor(4) as pool:
        pictures = list(pool.map(lambda _: load_picture(io.BytesIO(data), 32), range(16)))
    assert len({picture.image.tobytes() for picture in pictures}) == 1


def test_a_scan_of_200_megapixels_loads():
    picture = load_picture(saved(Image.new("1", (16_400, 12_300), 1), "PNG"), 224)
    assert (picture.width, picture.height) == (16_400, 12_300)
    assert picture.image.getextrema() == ((255, 255),) * 3


@pytest.mark.parametrize("side", [20_001, 100_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(side):
    data = saved(Image.new("RGB", (1, 1)), "PNG").read()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    data = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    with pytest.raises(InputError, match="more than 400,000,000 pixels"):
        load_picture(io.BytesIO(data), 224)


def test_unreadable_files_give_their_cause(tmp_path):
    whole = saved(Image.fromarray(UPRIGHT), "JPEG").read()
    with pytest.raises(InputError, match=r"damaged.*truncated"):
        load_picture(io.BytesIO(whole[:-60]), 224)
    with pytest.raises(InputError, match="not a readable JPEG"):
        load_picture(saved(Image.new("RGB", (4, 4)), "EPS"), 224)
    with pytest.raises(InputError, match="No such file"):
        load_picture(tmp_path / "gone.jpg", 224)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("previewed", [False, True])
def test_a_raw_file_is_upright_from_a_path_and_from_bytes(tmp_path, orientation, previewed):
    stored = STORED[orientation]
    data = dng(stored, stored if previewed else None, orientation)
    (tmp_path / "a.dng").write_bytes(data)
    picture = load_picture(tmp_path / "a.dng", 32)
    assert (picture.width, picture.height, picture.image.size) == (96, 64, (48, 32))
    assert_corners(picture)
    assert load_picture(io.BytesIO(data), 32).image.tobytes() == picture.image.tobytes()


def test_a_raw_file_is_developed_only_if_its_preview_is_too_small():
    sensor, preview = UPRIGHT.repeat(4, axis=0).repeat(4, axis=1), UPRIGHT[::-1]
    assert_corners(load_picture(io.BytesIO(dng(sensor, preview)), 64), CORNERS[::-1])
    assert_corners(load_picture(io.BytesIO(dng(sensor, preview)), 100))


def test_a_preview_that_is_upright_already_is_not_turned_again():
    picture = load_picture(io.BytesIO(dng(STORED[6], UPRIGHT, 6)), 32)
    assert (picture.width, picture.height) == (96, 64)
    assert_corners(picture)


def test_a_raw_file_that_libraw_cannot_read_says_so(tmp_path):
    (tmp_path / "a.dng").write_bytes(dng(UPRIGHT, compression=9))  # GoPro's VC-5
    with pytest.raises(InputError, match="a raw file that LibRaw cannot read"):
        load_picture(tmp_path / "a.dng", 32)


@pytest.mark.parametrize("xmp_type", [BYTE, UNDEFINED, TEXT])
@pytest.mark.parametrize(("windows_type", "more"), [(BYTE, ("sun",)), (TEXT, ()), (SHORT, ())])
def test_a_raw_files_keywords_are_read_whatever_type_its_fields_declare(
    tmp_path, xmp_type, windows_type, more
):
    xmp = """<x:xmpmeta xmlns:x="adobe:ns:meta/">
    <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
    <rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/" dc:subject="Föhr"/>
    </rdf:RDF></x:xmpmeta>"""
    fields = {700: (xmp_type, xmp.encode()), 40094: (windows_type, "sun".encode("utf-16-le"))}
    (tmp_path / "a.dng").write_bytes(dng(UPRIGHT, fields=fields))
    [item] = read_items(tmp_path / "a.dng", ReadOptions())
    assert item.tags == ("Föhr", *more)


def test_a_jpeg_with_a_raw_files_name_is_read(tmp_path):
    Image.fromarray(UPRIGHT).save(tmp_path / "a.CR2", "JPEG")
    assert_corners(load_picture(tmp_path / "a.CR2", 32))


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_but_not_much_more(progressive):
    noise = np.random.default_rng(0).integers(6, size=(256, 384, 3), dtype="u1")
    image = Image.fromarray(UPRIGHT.repeat(4, axis=0).repeat(4, axis=1) + noise)
    whole = saved(image, "JPEG", quality=95, progressive=progressive).read()
    unended = load_picture(io.BytesIO(whole[:-2]), 64)
    assert unended == load_picture(io.BytesIO(whole), 64)
    assert_corners(load_picture(io.BytesIO(whole[: -len(whole) // 100]), 64))
    with pytest.raises(InputError, match=r"damaged.*truncated"):
        load_picture(io.BytesIO(whole[: 500 if progressive else len(whole) // 2]), 64)


@pytest.mark.parametrize("mode", ["L", "RGBA", "CMYK"])
@pytest.mark.parametrize("orientation", [3, 6, 8])
def test_a_rotated_uncompressed_tiff_is_not_scrambled(tmp_path, mode, orientation):
    stored = Image.fromarray(STORED[orientation]).convert(mode)
    stored.save(tmp_path / "a.tif", tiffinfo={274: orientation})
    expected = Image.fromarray(UPRIGHT).convert(mode).convert("RGB")
    assert load_picture(tmp_path / "a.tif", 224).image.tobytes() == expected.tobytes()


@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
@pytest.mark.parametrize("planar", [False, True])
def test_a_tiff_of_floats_is_read_upright(tmp_path, kind, planar):
    values = (STORED[6] / 255).astype(kind)
    values[0, 0] = 900, np.nan, np.inf
    tifffile.imwrite(
        tmp_path / "a.tif",
        np.moveaxis(values, 2, 0) if planar else values,
        photometric="rgb",
        planarconfig="separate" if planar else "contig",
        compression="zlib",
        predictor=True,
        extratags=[(274, "H", 1, 6)],
    )
    picture = load_picture(tmp_path / "a.tif", 32)
    assert (picture.width, picture.height) == (96, 64)
    assert_corners(picture)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (np.array([[65535, 257 * 191, 0]], "u2"), {"photometric": "miniswhite"}),
        (np.array([[65535, 257 * 191, 0]], ">u2"), {"photometric": "miniswhite"}),
        (np.array([[1, 191 / 255, 0]], "f4"), {"photometric": "miniswhite"}),
        (
            np.array([[(0, 65535), (257 * 64, 65535), (0, 0)]], "u2"),
            {"photometric": "minisblack", "extrasamples": ["unassalpha"]},
        ),
    ],
)
def test_deep_grey_tiffs_may_be_inverted_or_transparent(tmp_path, values, options):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    picture = load_picture(tmp_path / "a.tif", 224)
    assert np.asarray(picture.image)[0].tolist() == [[0] * 3, [64] * 3, [255] * 3]


@pytest.mark.parametrize("container", [False, True])
@pytest.mark.parametrize("pixels", [UPRIGHT, UPRIGHT.astype("u2") * 257, UPRIGHT / np.float32(255)])
def test_jpeg_xl_is_read(pixels, container):
    data = imagecodecs.jpegxl_encode(pixels, usecontainer=container)
    picture = load_picture(io.BytesIO(data), 32)
    assert (picture.width, picture.height) == (96, 64)
    assert_corners(picture)


@pytest.mark.parametrize("orientation", STORED)
def test_jpeg_xl_from_a_rotated_jpeg_is_turned_once(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    jpeg = saved(Image.fromarray(STORED[orientation]), "JPEG", exif=exif).read()
    picture = load_picture(io.BytesIO(imagecodecs.jpegxl_encode_jpeg(jpeg)), 32)
    assert (picture.width, picture.height) == (96, 64)
    assert_corners(picture)


@pytest.mark.parametrize("size", [(8, 8), (96, 64), (40, 72), (17, 601), (9001, 3), (400, 300)])
def test_the_size_of_jpeg_xl_is_known_before_it_is_decoded(size):
    data = imagecodecs.jpegxl_encode(np.zeros(size[::-1], "u1"), effort=1)
    assert open_other(io.BytesIO(data)).size == size


def psd(planes, resources=b""):
    header = struct.pack(">4sH6xHIIHH", b"8BPS", 1, len(planes), *planes[0].shape, 8, 3)
    lengths = struct.pack(">II", 0, len(resources))
    return header + lengths + resources + bytes(6) + b"".join(x.tobytes() for x in planes)


def test_jpeg_2000_and_psd_are_read_with_their_keywords(tmp_path):
    xmp = b"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
    <RDF xmlns="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
    <Description xmlns:dc="http://purl.org/dc/elements/1.1/" dc:subject="sky"/></RDF></x:xmpmeta>"""
    xmp += b" " * (len(xmp) % 2)
    uuid = struct.pack(">I4s", 24 + len(xmp), b"uuid") + bytes(16) + xmp
    (tmp_path / "a.jp2").write_bytes(saved(Image.fromarray(UPRIGHT), "JPEG2000").read() + uuid)
    selection = np.zeros_like(UPRIGHT[..., 0])  # a saved one, which is no transparency
    resource = struct.pack(">4sHHI", b"8BIM", 1060, 0, len(xmp)) + xmp
    (tmp_path / "b.psd").write_bytes(psd([*np.moveaxis(UPRIGHT, 2, 0), selection], resource))
    items = list(read_items(tmp_path, ReadOptions()))
    assert [item.tags for item in items] == [("sky",)] * 2
    for item in items:
        assert_corners(load_picture(item.path, 32))
