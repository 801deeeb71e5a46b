"""Image files and clips: their pixels, their keywords, their sidecars, and thumbnails."""

import re

# Not '.raw', which is more often a dump of samples than a camera's file.
RAW_SUFFIXES = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf"),
    *(".rw2", ".rwl", ".pef", ".srw", ".x3f", ".3fr", ".fff", ".iiq", ".mos", ".mef", ".mrw"),
    *(".erf", ".kdc", ".dcr", ".gpr"),
)
CLOSED_RAW = tuple(x for x in RAW_SUFFIXES if x != ".dng")  # those that cannot hold XMP
VIDEO_SUFFIXES = (
    *(".mov", ".mp4", ".m4v", ".3gp", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".mpeg"),
    *(".vob", ".wmv", ".flv", ".ogv", ".mxf"),
)
DEVELOPED = (".jpg", ".jpeg", ".heic", ".heif", ".hif")  # what cameras save beside a raw file
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".gif", ".bmp"),
    *(".avif", ".heic", ".heif", ".hif", ".jxl", ".jp2", ".j2k", ".jpf", ".jpx", ".psd"),
    *RAW_SUFFIXES,
)
MOST_MISSING = 0.1  # of a JPEG's pixels or a clip's length, if the file was cut short
# The folders that Apple's programs, Capture One and Lightroom keep for themselves.
LIBRARY = re.compile(
    r".*\.((migrated)?(photos?|ap)library|imovielibrary|fcpbundle|cocatalog|lrlibrary|lrdata)"
    r"|(iPhoto|Photo Booth) Library",
    re.IGNORECASE,
)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES + VIDEO_SUFFIXES)


def is_clip_name(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def is_raw_name(name: str) -> bool:
    return name.lower().endswith(RAW_SUFFIXES)
