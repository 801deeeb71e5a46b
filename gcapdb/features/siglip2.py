"""SigLIP 2 (Tschannen et al., 2025), whose two towers put images and texts in one space."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from safetensors import safe_open
from scipy import ndimage

from gcapdb.errors import InputError
from gcapdb.features.hub import SIGLIP2, TOKENIZER
from gcapdb.features.onnx import HEAD_WIDTH, RUNTIME, Model, Network, box, clusters, unit
from gcapdb.files import cache_file, recall, remember
from gcapdb.images import REGION, SCENE, Region
from gcapdb.progress import Progress
from gcapdb.settings import Features

WIDTH, BLOCKS = 768, 12
PATCH, GRID = 16, 14  # pixels across a patch, and patches across an image
TAPS = (9, BLOCKS)  # counts of blocks, after which the patches leave through the final layer norm
TEXT_LENGTH = 64  # in tokens
BLUR = 0.6  # in patches

PROMPT = "this is a photo of {}."
# All texts share a direction that says nothing of their subject. The mean of these stands for it.
COMMON_SUBJECTS = (
    "person child crowd face dog cat bird fish insect horse tree flower leaf forest mountain beach "
    "sea river desert snow field sky sunset night city street house church bridge room kitchen "
    "table chair car train boat aeroplane bicycle food fruit drink book painting statue sign "
    "clothes toy tool"
)


class Siglip2:
    name = "siglip2"
    side = PATCH * GRID

    def __init__(self, features: Features) -> None:
        self._session, self.features = IMAGE_TOWER.start(features)

    def extract(self, image: Image.Image) -> list[Region]:
        resized = image.resize((self.side, self.side), Image.Resampling.BILINEAR)
        early, late, joint = self.tokens(np.asarray(resized))
        scene = unit(np.array([joint[0], early.mean(axis=0), late.mean(axis=0)]))
        early, late = (unit(tap).reshape(GRID, GRID, WIDTH) for tap in (early, late))
        # The last blocks fill many patches with a summary of the whole image, which scatters
        # their clusters. So the earlier tap is clustered, blurred to keep neighbours together.
        local = unit(early - early.mean(axis=(0, 1)))
        local = unit(ndimage.gaussian_filter(local, BLUR, mode="nearest", axes=(0, 1)))
        return [
            *(
                Region(late[mask].mean(axis=0), REGION, box(_main_parts(mask)))
                for mask in clusters(local, self.features.regions or 1)
            ),
            Region(scene.ravel(), SCENE, (0.0, 0.0, 1.0, 1.0)),
        ]

    def tokens(self, pixels: np.ndarray) -> list[np.ndarray]:
        """The patch tokens at each tap, row by row, and then the joint vector as a single row."""
        patches = (pixels / np.float32(127.5) - 1).reshape(GRID, PATCH, GRID, PATCH, 3)
        patches = patches.transpose(0, 2, 4, 1, 3).reshape(1, GRID * GRID, -1)
        return [output[0] for output in self._session.run(None, {"patches": patches})]


def _main_parts(mask: np.ndarray) -> np.ndarray:
    """Without the islands of under a third of the largest one's area."""
    islands, _ = ndimage.label(mask)
    areas = np.bincount(islands[mask], minlength=1)
    return 3 * areas[islands] >= areas.max()


class Siglip2Text:
    """Loads with the first text. It is int8 on the CPU whatever the images' precision."""

    width = WIDTH  # the joint vector is the first `width` numbers of an image's scene

    def __init__(self, features: Features) -> None:
        self._features = replace(features, precision="int8")
        self._loading = threading.Lock()
        self._session: Any = None

    def encode(self, texts: Sequence[str]) -> np.ndarray:
        """A float32 row of unit length for each text. Threads may share the encoder."""
        vectors = np.empty((len(texts), WIDTH), np.float32)
        # One at a time: a batch is quantised as a whole, so a vector would depend on its company.
        for row, text in enumerate(texts):
            self._load()
            vectors[row] = self._session.run(None, {"tokens": self._embed(text)})[0].ravel()
        return unit(vectors)

    def _load(self) -> None:
        from sentencepiece import SentencePieceProcessor

        with self._loading:
            if self._session:
                return
            self._weights, features = SIGLIP2.verified(self._features)
            path = SIGLIP2.find(TOKENIZER)
            try:
                self._tokenizer = SentencePieceProcessor()
                self._tokenizer.load_from_serialized_proto(path.read_bytes())
            except (OSError, RuntimeError) as error:
                raise InputError(f"{path}: not the tokenizer of {SIGLIP2.repository}") from error
            self._session, _ = TEXT_TOWER.start(features, all_cores=True)

    def _token_ids(self, text: str) -> list[int]:
        ids = self._tokenizer.encode(text.lower().encode(errors="replace"))[: TEXT_LENGTH - 1]
        padding = [self._tokenizer.pad_id()] * (TEXT_LENGTH - 1 - len(ids))
        return [*ids, self._tokenizer.eos_id(), *padding]

    def _embed(self, text: str) -> np.ndarray:
        with safe_open(self._weights, "numpy") as file:  # maps it: the table has 790 MB
            table = file.get_slice("text_model.embeddings.token_embedding.weight")
            return np.concatenate([table[id_ : id_ + 1] for id_ in self._token_ids(text)])[None]


class Words:
    """Centred unit vectors. Terms are cached on disk, so the model loads only for new text."""

    def __init__(self, encoder: Siglip2Text, weights: str, progress: Progress) -> None:
        self._encoder, self._progress = encoder, progress
        self._file = partial(cache_file, "words", weights)
        self._known: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def terms(self, subjects: Sequence[str]) -> np.ndarray:
        return self._centred(self._cached(subjects))

    def search(self, text: str) -> np.ndarray:
        """Not kept, since what people search for is their own affair."""
        return self._centred(self._encoder.encode([PROMPT.format(text.strip().rstrip("."))]))[0]

    def _centred(self, vectors: np.ndarray) -> np.ndarray:
        centred = vectors - self._cached(COMMON_SUBJECTS.split()).mean(axis=0)
        return centred / np.linalg.norm(centred, axis=1, keepdims=True)

    def _cached(self, subjects: Sequence[str]) -> np.ndarray:
        prompts = [PROMPT.format(subject.lower()) for subject in subjects]
        with self._lock:
            kept = {p: recall(self._file(p)) for p in prompts if p not in self._known}
            self._known |= {prompt: data for prompt, data in kept.items() if data}
            if new := [prompt for prompt, data in kept.items() if not data]:
                with self._progress.stage("Reading terms", len(new)) as advance:
                    for prompt in new:
                        data = self._encoder.encode([prompt]).astype("<f4").tobytes()
                        self._known[prompt] = remember(self._file(prompt), data)
                        advance(1)
        return np.frombuffer(b"".join(self._known[p] for p in prompts), "<f4").reshape(-1, WIDTH)


def _assemble_image_tower(net: Network) -> None:
    name = "vision_model.embeddings"
    projection = net[f"{name}.patch_embedding.weight"].reshape(WIDTH, -1).T
    offsets = net[f"{name}.patch_embedding.bias"] + net[f"{name}.position_embedding.weight"]
    tokens = net.op("Add", net.op("MatMul", net.input("patches"), projection), offsets)
    for depth in range(1, BLOCKS + 1):
        name = f"vision_model.encoder.layers.{depth - 1}"
        tokens = _feed_forward(net, _attend(net, tokens, name), name)
        if depth in TAPS:
            net.output(patches := net.norm(tokens, "vision_model.post_layernorm"))
    net.precision = "fp32"  # the rest works on a single token, and costs little
    net.output(_pool(net, patches, "vision_model.head"))


def _assemble_text_tower(net: Network) -> None:
    positions = net["text_model.embeddings.position_embedding.weight"]
    tokens = net.op("Add", net.input("tokens"), positions)
    for depth in range(1, BLOCKS + 1):
        name = f"text_model.encoder.layers.{depth - 1}"
        tokens = _attend(net, tokens, name)
        if depth == BLOCKS:  # only the last token goes on to the head
            tokens = net.op("Gather", tokens, np.array([TEXT_LENGTH - 1]), axis=1)
        tokens = _feed_forward(net, tokens, name)
    net.precision = "fp32"
    net.output(net.linear(net.norm(tokens, "text_model.final_layer_norm"), "text_model.head"))


def _attend(net: Network, tokens: str, block: str) -> str:
    normed, name = net.norm(tokens, f"{block}.layer_norm1"), f"{block}.self_attn"
    mixed = net.attention(normed, [f"{name}.{part}_proj" for part in "qkv"])
    return net.op("Add", tokens, net.linear(mixed, f"{name}.out_proj"))


def _feed_forward(net: Network, tokens: str, block: str, norm: str = "layer_norm2") -> str:
    hidden = net.linear(net.norm(tokens, f"{block}.{norm}"), f"{block}.mlp.fc1")
    hidden = net.op("FastGelu", hidden, domain=RUNTIME)
    return net.op("Add", tokens, net.linear_by_token(hidden, f"{block}.mlp.fc2"))


def _pool(net: Network, patches: str, name: str) -> str:
    """Attention from one learned probe. Its query is constant, so it folds into the keys' matrix,
    and the patches are averaged before they are projected to values."""
    matrices = net[f"{name}.attention.in_proj_weight"].reshape(3, -1, HEAD_WIDTH, WIDTH)
    biases = net[f"{name}.attention.in_proj_bias"].reshape(3, -1, HEAD_WIDTH)
    query = matrices[0] @ net[f"{name}.probe"].ravel() + biases[0]
    scoring = np.einsum("hd,hdw->wh", query, matrices[1]) / HEAD_WIDTH**0.5
    shares = net.op("Softmax", net.op("MatMul", patches, scoring), axis=1)
    means = net.op("MatMul", net.op("Transpose", shares, perm=[2, 0, 1]), patches)
    values = net.op("MatMul", means, matrices[2].transpose(0, 2, 1))
    values = net.op("Add", net.op("Reshape", values, np.array([1, 1, -1])), biases[2].ravel())
    return _feed_forward(net, net.linear(values, f"{name}.attention.out_proj"), name, "layernorm")


IMAGE_TOWER = Model("siglip2-image", SIGLIP2, _assemble_image_tower)
TEXT_TOWER = Model("siglip2-text", SIGLIP2, _assemble_text_tower)
