"""Small DNG files, written from the specification."""

import io
import struct

import numpy as np
from PIL import Image

BYTE, TEXT, SHORT, LONG, UNDEFINED = 1, 2, 3, 4, 7


def dng(pixels, preview=None, orientation=1, compression=1, fields=None):
    """`pixels` are RGB as the sensor lay, and are stored as an RGGB mosaic. So is `preview`.

    `fields` has more TIFF fields, as a type and values for each tag.
    """
    height, width, _ = pixels.shape
    mosaic = pixels[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = pixels[::2, ::2, 0], pixels[1::2, 1::2, 2]
    file = bytearray(b"II*\0\0\0\0\0")

    def append(data):
        file.extend(data + b"\0" * (len(data) % 2))
        return len(file) - len(data) - len(data) % 2

    def strip(data, size):
        numbers = {256: size[0], 257: size[1], 273: append(data), 278: size[1], 279: len(data)}
        return {tag: (LONG, [number]) for tag, number in numbers.items()}

    def directory(tags):
        entries = []
        for tag, (kind, values) in sorted(tags.items()):
            data = struct.pack(f"<{len(values)}{' BBHI  B'[kind]}", *values)
            field = data if len(data) <= 4 else struct.pack("<I", append(data))
            entries.append(struct.pack("<HHI4s", tag, kind, len(values), field))
        return append(struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4))

    first = strip((mosaic.astype("<u2") * 257).tobytes(), (width, height)) | {
        254: (LONG, [0]),
        258: (SHORT, [16]),
        259: (SHORT, [compression]),
        262: (SHORT, [32803]),
        277: (SHORT, [1]),
        33421: (SHORT, [2, 2]),
        33422: (BYTE, [0, 1, 1, 2]),
    }
    if preview is not None:
        jpeg = preview if isinstance(preview, bytes) else as_jpeg(preview)
        first = strip(jpeg, Image.open(io.BytesIO(jpeg)).size) | {
            254: (LONG, [1]),
            258: (SHORT, [8, 8, 8]),
            259: (SHORT, [7]),
            262: (SHORT, [6]),
            277: (SHORT, [3]),
            330: (LONG, [directory(first)]),
        }
    camera = {
        271: (TEXT, b"Test\0"),
        272: (TEXT, b"Camera\0"),
        274: (SHORT, [orientation]),
        50706: (BYTE, [1, 4, 0, 0]),
    }
    file[4:8] = struct.pack("<I", directory(first | camera | (fields or {})))
    return bytes(file)


def as_jpeg(pixels):
    file = io.BytesIO()
    Image.fromarray(np.ascontiguousarray(pixels)).save(file, "JPEG")
    return file.getvalue()
