"""Small seeded collections, and the paper's graph worked out the slow and obvious way."""

import json

import networkx as nx
import numpy as np
from PIL import Image, ImageDraw
from PIL.ExifTags import IFD, Base

import gcapdb
from gcapdb.media import writing
from gcapdb.media.keywords import KeywordChange

COLOURS = {"red": (210, 40, 40), "green": (40, 170, 60), "blue": (40, 70, 210)}


def random_rows(count, seed=0, *, prefix="i", terms=8, length=4, tagged=True):
    """Images of one to four regions, each near the centre that belongs to one of its terms."""
    centres = np.random.default_rng(99).normal(size=(terms, length)) * 3
    random = np.random.default_rng(seed)
    rows = []
    for n in range(count):
        topics = random.integers(terms, size=random.integers(1, 5))
        vectors = centres[topics] + random.normal(size=(len(topics), length))
        tags = sorted({f"t{topic}" for topic in topics}) if tagged else []
        regions = vectors.astype(np.float32).tolist()
        rows.append({"image": f"{prefix}{n:03}", "tags": tags, "regions": regions})
    return rows


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def draw(path, colour, seed=0):
    random = np.random.default_rng(seed)
    image = Image.new("RGB", (64, 48), COLOURS[colour])
    x, y = random.integers(5, 30, 2).tolist()
    ImageDraw.Draw(image).ellipse(
        (x, y, x + 20, y + 14), tuple(random.integers(256, size=3).tolist())
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def pixels(seed):
    """Soft blotches, which no other seed's resemble."""
    blotches = np.random.default_rng(seed).integers(256, size=(6, 8, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(blotches).resize((64, 48)))


def photo(path, picture, keyword=None, taken=None, orientation=1):
    """`picture` is an image or a seed. The keyword is Windows', inside the file."""
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(pixels(picture))
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    if keyword:
        exif[Base.XPKeywords] = keyword.encode("utf-16-le")
    if taken:
        exif[IFD.Exif] = {Base.DateTimeOriginal: taken}
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, exif=exif.tobytes())
    return path


def rate(path, stars):
    """Changes a JPEG's metadata alone, in a new file that takes its place, as editors do."""
    data, note = path.read_bytes(), f"{stars} stars".encode()
    draft = path.with_name("draft")
    draft.write_bytes(data[:2] + b"\xff\xfe" + (len(note) + 2).to_bytes(2) + note + data[2:])
    draft.replace(path)


class Palette:
    """An extractor of the user's own. `before` is called with the count of its calls so far."""

    side = 8

    def __init__(self, cells, before=None):
        self.name, self.cells, self.before, self.calls = f"palette {cells}", cells, before, []

    def extract(self, image):
        if self.before:
            self.before(len(self.calls))
        self.calls.append(None)
        return [gcapdb.Region(np.asarray(image.resize((self.cells,) * 2)).ravel(), "palette")]


def paper_graph(rows, guests=(), k=3):
    """The tagged rows and the guests, named as `to_networkx` names its nodes."""
    core = [row for row in rows if row["tags"]]
    names = [f"region:{row['image']}#{n}" for row in core for n in range(len(row["regions"]))]
    vectors = np.array([vector for row in core for vector in row["regions"]])
    graph = nx.Graph()
    for row in [*core, *guests]:
        image = f"image:{row['image']}"
        if row in core:
            graph.add_edges_from((image, f"term:{tag}") for tag in row["tags"])
        for n, vector in enumerate(row["regions"]):
            region = f"region:{row['image']}#{n}"
            distances = np.linalg.norm((vectors - vector) / vectors.std(axis=0), axis=1)
            nearest = [names[at] for at in np.argsort(distances) if names[at] != region][:k]
            graph.add_edges_from((region, other) for other in [image, *nearest])
    return graph


def dense_walk(graph, start, restart=0.66):
    """u = c (I - (1-c) A)⁻¹ v, by node."""
    weights = nx.to_numpy_array(graph)
    v = np.array([node in start for node in graph]) / len(start)
    u = np.linalg.solve(np.eye(len(v)) - (1 - restart) * weights / weights.sum(axis=0), restart * v)
    return dict(zip(graph, u))


def layer(scores, kind):
    return {node.partition(":")[2]: x for node, x in scores.items() if node.startswith(f"{kind}:")}


def relative_error(found, true):
    found = dict(found)
    gaps = [abs(found.get(id_, 0) - true.get(id_, 0)) for id_ in found.keys() | true.keys()]
    return sum(gaps) / sum(true.values())


def write_sidecar(image, *terms, dry_run=False, **named):
    change = KeywordChange(*terms, **named)
    return writing.write_sidecar(image, change, writing.Manager(), dry_run=dry_run, create=True)
