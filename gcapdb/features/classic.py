"""The GCap paper's kind of features: a segmentation, and 30 numbers for each segment.

| numbers | what |
|---|---|
| 0-7 | mean colour: RGB, Lab, and the red and green shares of the brightness |
| 8-10 | deviation of L, a and b |
| 11-25 | texture: edge strength and direction at three scales, spots, colour grain, and ratios |
| 26-29 | height in the frame, distance from its middle, size, and share of the bounding box |

Deviations and texture responses span orders of magnitude, so their logarithms are taken: under
z-scores the raw values would tell only the busiest regions apart.
"""

import math

import numpy as np
from PIL import Image
from scipy import ndimage, sparse
from skimage.color import rgb2lab
from skimage.segmentation import slic

from gcapdb.images import REGION, Region

PIXELS = 192 * 128  # texture depends on scale, so every image is brought to this area
WIDEST = 4.0  # a longer strip is squeezed to this aspect, so that the filters still fit
SEGMENTS = 12
SCALES = (0.7, 1.6, 3.5)  # deviations of the Gaussian filters, in pixels

# Added before a logarithm, so that noise in flat regions does not count as texture.
_DEVIATION_FLOORS = np.array([0.35, 0.12, 0.18])
_EDGE_FLOORS = np.array([1e-3, 6e-4, 3e-4])
_SPOT_FLOOR = 8e-4
_GRAIN_FLOOR = 0.12


class Classic:
    name = "classic"
    side = 160

    def extract(self, image: Image.Image) -> list[Region]:
        image = _resized(image.convert("RGB"))
        # Colour and outlines need only half the resolution that texture does.
        rgb = np.asarray(image.reduce(2), np.float32) / 255
        grey = np.asarray(image.convert("L"), np.float32) / 255
        lab = rgb2lab(rgb)
        segments = _Segments(lab)
        boxes = segments.boxes()
        vectors = np.column_stack(
            [_colour(segments, rgb, lab), _texture(segments, grey, lab), _layout(segments, boxes)]
        ).astype(np.float32)
        return [Region(v, REGION, tuple(box)) for v, box in zip(vectors, boxes.tolist())]


class _Segments:
    def __init__(self, lab: np.ndarray) -> None:
        self.labels = slic(
            lab,
            n_segments=SEGMENTS,
            compactness=0.25,
            max_num_iter=5,
            min_size_factor=0.3,
            convert2lab=False,
            start_label=0,
        )
        flat = self.labels.ravel()
        counts = np.bincount(flat)
        self.sizes = counts / flat.size
        self._averaging = sparse.csc_array((1 / counts[flat], flat, np.arange(flat.size + 1)))

    def means(self, *planes: np.ndarray) -> np.ndarray:
        """One row for each segment, and one column for each channel of the planes."""
        return self._averaging @ np.dstack(planes).reshape(self.labels.size, -1)

    def boxes(self) -> np.ndarray:
        height, width = self.labels.shape
        spans = ndimage.find_objects(self.labels + 1)
        corners = np.array([(x.start, y.start, x.stop, y.stop) for y, x in spans])
        return corners / (width, height, width, height)


def _resized(image: Image.Image) -> Image.Image:
    aspect = min(max(image.width / image.height, 1 / WIDEST), WIDEST)
    height = math.sqrt(PIXELS / aspect)
    size = 2 * round(height * aspect / 2), 2 * round(height / 2)
    return image.resize(size, Image.Resampling.LANCZOS, reducing_gap=3)


def _colour(segments: _Segments, rgb: np.ndarray, lab: np.ndarray) -> np.ndarray:
    shares = rgb[..., :2] / (rgb[..., 0] + rgb[..., 1] + rgb[..., 2] + 0.05)[..., None]
    mean = segments.means(lab)
    deviation = np.sqrt(np.maximum(segments.means(np.square(lab, dtype=float)) - mean**2, 0))
    # Most regions are nearly grey; the root spreads them out.
    hue = np.sign(mean[:, 1:]) * np.sqrt(np.abs(mean[:, 1:]))
    spread = np.log(deviation + _DEVIATION_FLOORS)
    return np.column_stack([segments.means(rgb), mean[:, 0], hue, segments.means(shares), spread])


def _texture(segments: _Segments, grey: np.ndarray, lab: np.ndarray) -> np.ndarray:
    strengths, directions, spots = [], [], []
    finer = grey
    for scale, floor in zip(SCALES, _EDGE_FLOORS):
        blurred = ndimage.gaussian_filter(grey, scale)
        dy, dx = np.gradient(blurred)
        responses = _halved(np.abs(np.stack([dx, dy, dx + dy, dx - dy, finer - blurred])))
        means = segments.means(*responses)
        edges = np.log(means[:, :4] + floor)
        strengths.append(edges.mean(axis=1))
        directions.append(edges[:, 0] - edges[:, 1])
        spots.append(np.log(means[:, 4] + _SPOT_FLOOR))
        finer = blurred
    grain = segments.means(*(np.abs(ndimage.laplace(lab[..., channel])) for channel in (1, 2)))
    a, b = np.log(grain + _GRAIN_FLOOR).T
    fine, middle, coarse = spots
    # Ratios describe the kind of texture whatever its contrast.
    ratios = [fine - middle, middle - coarse, fine - strengths[0], a - fine, b - fine, a - b]
    return np.column_stack([*strengths, *directions, fine, a, b, *ratios])


def _halved(planes: np.ndarray) -> np.ndarray:
    rows = planes[:, ::2] + planes[:, 1::2]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


def _layout(segments: _Segments, boxes: np.ndarray) -> np.ndarray:
    shape = segments.labels.shape
    y, x = ((segments.means(*np.indices(shape)) + 0.5) / shape).T
    box_areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    # A mirrored scene has the same tags, so left and right are not told apart.
    return np.column_stack([y, np.abs(x - 0.5), segments.sizes, segments.sizes / box_areas])
