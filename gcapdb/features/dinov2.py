"""DINOv2 features (Oquab et al., 2023): clusters of patch tokens, and one vector for the scene."""

import math
from base64 import b64decode, b64encode

import numpy as np
from PIL import Image

from gcapdb.features.hub import DINOV2
from gcapdb.features.onnx import RUNTIME, Model, Network, box, clusters, unit
from gcapdb.images import REGION, SCENE, Region
from gcapdb.settings import Features

PATCH, WIDTH = 14, 384
TAPS = (9, 12)  # counts of blocks, after which the tokens leave through the final layer norm
MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32) * 255
MOST_ELONGATED = 4  # a panorama is squeezed to this ratio


def _assemble(net: Network) -> None:
    """Positions are an input, so that one graph serves every shape. Their grid is metadata."""
    name = "embeddings.patch_embeddings.projection"
    positions = net["embeddings.position_embeddings"]
    net.model.metadata_props.add(key="grid", value=b64encode(positions[0, 1:].tobytes()))
    patches = net.op("MatMul", net.input("patches"), net[f"{name}.weight"].reshape(WIDTH, -1).T)
    patches = net.op("Add", net.op("Add", patches, net[f"{name}.bias"]), net.input("positions"))
    tokens = net.op("Concat", net["embeddings.cls_token"] + positions[:, :1], patches, axis=1)
    for depth in range(1, max(TAPS) + 1):
        tokens = _block(net, tokens, f"encoder.layer.{depth - 1}")
        if depth in TAPS:
            net.output(net.norm(tokens, "layernorm"))


def _block(net: Network, tokens: str, name: str) -> str:
    normed, attention = net.norm(tokens, f"{name}.norm1"), f"{name}.attention"
    mixed = net.attention(normed, [f"{attention}.attention.{x}" for x in ("query", "key", "value")])
    mixed = net.linear(mixed, f"{attention}.output.dense", net[f"{name}.layer_scale1.lambda1"])
    tokens = net.op("Add", tokens, mixed)
    hidden = net.linear(net.norm(tokens, f"{name}.norm2"), f"{name}.mlp.fc1")
    hidden = net.op("Gelu", hidden, domain=RUNTIME)
    hidden = net.linear(hidden, f"{name}.mlp.fc2", net[f"{name}.layer_scale2.lambda1"])
    return net.op("Add", tokens, hidden)


MODEL = Model("dinov2", DINOV2, _assemble)


class Dinov2:
    name = "dinov2"

    def __init__(self, features: Features) -> None:
        self._session, self.features = MODEL.start(features)
        metadata = self._session.get_modelmeta().custom_metadata_map
        grid = np.frombuffer(b64decode(metadata["grid"]), np.float32)
        self._grid = grid.reshape(math.isqrt(len(grid) // WIDTH), -1, WIDTH)
        self._patches, self._regions = features.patches or 1, features.regions or 1
        self.side = math.ceil(PATCH * math.sqrt(self._patches))
        self._positions: dict[tuple[int, int], np.ndarray] = {}

    def extract(self, image: Image.Image) -> list[Region]:
        ratio = min(max(image.width / image.height, 1 / MOST_ELONGATED), MOST_ELONGATED)
        columns = max(1, round(math.sqrt(self._patches * ratio)))
        rows = max(1, round(math.sqrt(self._patches / ratio)))
        resized = image.resize((columns * PATCH, rows * PATCH), Image.Resampling.BICUBIC)
        taps = self.tokens(np.asarray(resized))
        # The earlier tap still knows texture, which the last one trades for objects.
        scene = unit(np.array([part for tap in taps for part in (tap[0], tap[1:].mean(axis=0))]))
        patches = unit(taps[-1][1:]).reshape(rows, columns, WIDTH)
        masks = clusters(patches, self._regions)
        return [
            *(Region(patches[mask].mean(axis=0), REGION, box(mask)) for mask in masks),
            Region(scene.ravel(), SCENE, (0.0, 0.0, 1.0, 1.0)),
        ]

    def tokens(self, pixels: np.ndarray) -> list[np.ndarray]:
        """At each tap, the class token and then the patch tokens, row by row."""
        rows, columns = pixels.shape[0] // PATCH, pixels.shape[1] // PATCH
        patches = ((pixels - MEAN) / DEVIATION).reshape(rows, PATCH, columns, PATCH, 3)
        patches = patches.transpose(0, 2, 4, 1, 3).reshape(1, rows * columns, -1)
        if (rows, columns) not in self._positions:
            self._positions[rows, columns] = _resize_positions(self._grid, rows, columns)
        inputs = {"patches": patches, "positions": self._positions[rows, columns]}
        return [tap[0] for tap in self._session.run(None, inputs)]


def _resize_positions(grid: np.ndarray, rows: int, columns: int) -> np.ndarray:
    down = _bicubic(len(grid), rows) @ grid.reshape(len(grid), -1)
    across = _bicubic(len(grid), columns) @ down.reshape(rows, len(grid), -1)
    return across.reshape(1, rows * columns, -1).astype(np.float32)


def _bicubic(old: int, new: int, a: float = -0.75) -> np.ndarray:
    """The resampling matrix that the model was trained with; Pillow's has a = -0.5 and smooths."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(centres[:, None] - taps)
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix
