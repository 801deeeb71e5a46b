"""DINOv2 features (Oquab et al., 2023): clusters of patch tokens, and one vector for the scene."""

import math

import numpy as np
from PIL import Image

from gcapdb.features.hub import DINOV2
from gcapdb.features.onnx import RUNTIME, Model, Network, box, clusters, unit
from gcapdb.images import REGION, SCENE, Region
from gcapdb.settings import Features

PATCH, WIDTH, TRAINED_GRID = 14, 384, 37
TAPS = (9, 12)  # counts of blocks, after which the tokens leave through the final layer norm
MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32) * 255
MOST_ELONGATED = 4  # a panorama is squeezed to this ratio


def _assemble(net: Network) -> None:
    """The positions are resized to the patches' grid, so that one graph serves every shape."""
    name = "embeddings.patch_embeddings.projection"
    positions = net["embeddings.position_embeddings"]
    patches = net.op("MatMul", net.input("patches", 4), net[f"{name}.weight"].reshape(WIDTH, -1).T)
    # Bicubic weights for each axis, as a matrix. Resizing all the channels would be far slower.
    sizes = net.op("Concat", net.op("Shape", patches), np.array([TRAINED_GRID]), axis=0)
    down, across = (
        net.op("Resize", np.eye(TRAINED_GRID, dtype="f4"), "", "", size, mode="cubic")
        for size in (net.op("Gather", sizes, np.array([axis, -1])) for axis in (1, 2))
    )
    grid = (positions[0, 1:] + net[f"{name}.bias"]).reshape(TRAINED_GRID, TRAINED_GRID, WIDTH)
    grid = net.op("Einsum", down, net.op("MatMul", across, grid), equation="ry,ycd->rcd")
    patches = net.op("Reshape", net.op("Add", patches, grid), np.array([1, -1, WIDTH]))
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
        self._patches, self._regions = features.patches or 1, features.regions or 1
        self.side = math.ceil(PATCH * math.sqrt(self._patches))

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
        patches = patches.transpose(0, 2, 4, 1, 3).reshape(1, rows, columns, -1)
        return [tap[0] for tap in self._session.run(None, {"patches": patches})]
