from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from skimage import data

from gcapdb.features.classic import Classic
from gcapdb.images import REGION


def vectors(image):
    return np.stack([region.vector for region in Classic().extract(image)])


def noise(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


def test_a_photo_has_about_ten_regions_of_thirty_numbers_that_tile_it():
    regions = Classic().extract(Image.fromarray(data.chelsea()))
    assert 6 <= len(regions) <= 16
    kinds = {(r.modality, r.vector.shape, r.vector.dtype.name) for r in regions}
    assert kinds == {(REGION, (30,), "float32")}
    assert sum(region.vector[28] for region in regions) == pytest.approx(1)
    boxes = np.array([region.box for region in regions])
    assert boxes[:, :2].min(axis=0).tolist() == [0, 0]
    assert boxes[:, 2:].max(axis=0).tolist() == [1, 1]


@pytest.mark.parametrize("size", [(1, 1), (10, 5), (5000, 1), (2, 5000), (192, 128)])
@pytest.mark.parametrize("fill", ["black", "white", "red", "noise"])
def test_tiny_thin_and_flat_images_give_finite_vectors_and_real_boxes(size, fill):
    regions = Classic().extract(noise(*size) if fill == "noise" else Image.new("RGB", size, fill))
    assert regions
    for region in regions:
        left, top, right, bottom = region.box
        assert np.isfinite(region.vector).all()
        assert 0 <= left < right <= 1
        assert 0 <= top < bottom <= 1


def test_regions_follow_a_colour_edge_and_report_their_side_of_it():
    image = Image.new("RGB", (192, 128), "blue")
    image.paste("yellow", (0, 48, 192, 128))
    for region in Classic().extract(image):
        _, top, _, bottom = region.box
        above = bottom <= 48 / 128
        assert above or top >= 48 / 128
        assert region.vector[:3] == pytest.approx([0, 0, 1] if above else [1, 1, 0], abs=1e-5)
        assert top < region.vector[26] < bottom


def test_texture_tells_upright_stripes_from_level_ones_and_from_none():
    stripes = np.tile(128 + 30 * np.sin(np.arange(156)), (156, 1)).astype(np.uint8)
    upright, level = vectors(Image.fromarray(stripes)), vectors(Image.fromarray(stripes.T))
    flat = vectors(Image.new("L", (156, 156), 128))
    assert upright[:, 14].min() > 1
    assert level[:, 14].max() < -1
    assert flat[:, 11].max() < upright[:, 11].min()


def test_a_smaller_copy_of_a_photo_is_nearer_to_it_than_other_photos_are():
    photos = [Image.fromarray(p()) for p in (data.astronaut, data.chelsea, data.coffee)]
    means = np.array([vectors(photo).mean(axis=0) for photo in photos])
    for position, photo in enumerate(photos):
        distances = np.linalg.norm(means - vectors(photo.reduce(2)).mean(axis=0), axis=1)
        assert distances.argmin() == position


def test_threads_give_the_same_bytes():
    photo = Image.fromarray(data.coffee())
    with ThreadPoolExecutor(4) as pool:
        results = {found.tobytes() for found in pool.map(vectors, [photo] * 8)}
    assert results == {vectors(photo).tobytes()}
