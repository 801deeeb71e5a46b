"""Transformers on onnxruntime: assembling a graph, starting it, and making regions of patches."""

import inspect
import re
import sys
import zlib
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime import InferenceSession, SessionOptions
from safetensors import SafetensorError, safe_open
from scipy.cluster.hierarchy import fcluster, linkage

from gcapdb.errors import InputError
from gcapdb.features.hub import Weights
from gcapdb.files import cache_folder, recall, remember
from gcapdb.images import Box
from gcapdb.progress import log
from gcapdb.settings import Features

CUDA = "CUDAExecutionProvider"
RUNTIME = "com.microsoft"  # onnxruntime's own fused operators
HEAD_WIDTH = 64

onnxruntime.disable_telemetry_events()  # for Windows' tracing, and a program that imported it first


class Network:
    """An ONNX graph under construction. An operation returns the name of its output."""

    def __init__(self, weights: Path, precision: str | None) -> None:
        import onnx  # slow to import, and a cached model does without it

        self.onnx, self.weights, self.precision = onnx, weights, precision
        opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid(RUNTIME, 1)]
        self.model = onnx.ModelProto(ir_version=8, opset_import=opsets)
        self.graph = self.model.graph

    def __getitem__(self, name: str) -> np.ndarray:
        # Opened each time, so that the pages of a large file do not stay in memory.
        with safe_open(self.weights, "numpy") as file:
            return file.get_tensor(name)

    def input(self, name: str, axes: int = 3) -> str:
        self.graph.input.append(self._floats(name, [None] * axes))
        return name

    def output(self, name: str) -> None:
        self.graph.output.append(self._floats(name))

    def op(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = f"{kind}{len(self.graph.node)}"
        self.graph.node.append(self.onnx.helper.make_node(kind, names, [output], **attributes))
        return output

    def norm(self, tokens: str, name: str) -> str:
        scale, bias = self[f"{name}.weight"], self[f"{name}.bias"]
        return self.op("LayerNormalization", tokens, scale, bias, epsilon=1e-6)

    def attention(self, tokens: str, projections: Sequence[str]) -> str:
        """`projections` names the layers that give queries, keys and values."""
        heads = len(self[f"{projections[0]}.bias"]) // HEAD_WIDTH
        parts = [self.linear(tokens, name) for name in projections]
        return self.op("MultiHeadAttention", *parts, num_heads=heads, domain=RUNTIME)

    def linear(self, tokens: str, name: str, gain: np.ndarray | float = 1.0) -> str:
        matrix, bias = self[f"{name}.weight"].T * gain, self[f"{name}.bias"] * gain
        if self.precision == "fp32":
            return self.op("Add", self.op("MatMul", tokens, matrix), bias)
        return self._int8_product(tokens, matrix, bias)

    def linear_by_token(self, tokens: str, name: str) -> str:
        """For activations with outliers. int8 has one scale for all tokens, and a single token
        with a value of 1,000 would round the others to nothing. So each is first scaled down."""
        if self.precision == "fp32":
            return self.linear(tokens, name)
        peaks = self.op("Max", self.op("ReduceMax", tokens, axes=[-1]), np.ones(1, np.float32))
        product = self._int8_product(self.op("Div", tokens, peaks), self[f"{name}.weight"].T)
        return self.op("Add", self.op("Mul", product, peaks), self[f"{name}.bias"])

    def _int8_product(self, tokens: str, matrix: np.ndarray, bias: np.ndarray | str = "") -> str:
        # Seven bits, not eight: x86 processors without VNNI would saturate on larger weights.
        step = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / 63
        whole = np.round(matrix / step).astype(np.int8)
        return self.op("DynamicQuantizeMatMul", tokens, whole, step, "", bias, domain=RUNTIME)

    def _floats(self, name: str, shape: list[None] | None = None) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self.onnx.TensorProto.FLOAT, shape)

    def _constant(self, value: np.ndarray) -> str:
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(self.onnx.numpy_helper.from_array(value, name))
        return name


@dataclass(frozen=True)
class Model:
    """A publisher's weights, and the function that makes a graph of them."""

    name: str
    weights: Weights
    assemble: Callable[[Network], None]

    def start(
        self, features: Features, all_cores: bool = False
    ) -> tuple[InferenceSession, Features]:
        """The GPU has no int8 operators, so it serves the collections that are fp32, or new."""
        options = SessionOptions()
        # Among many images, one for each core is faster than all cores on one.
        options.intra_op_num_threads = 0 if all_cores else 1
        # Threads that spin between operators take the cores from whatever else is running.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        if features.precision != "int8" and CUDA in onnxruntime.get_available_providers():
            model, completed = self.load(replace(features, precision="fp32"))
            if session := _start_on_gpu(model, options):
                return session, completed
        model, completed = self.load(replace(features, precision=features.precision or "int8"))
        return InferenceSession(model, options, ["CPUExecutionProvider"]), completed

    def load(self, features: Features) -> tuple[bytes, Features]:
        """The serialised graph, and `features` with the digest of its weights."""
        if model := recall(self._cached(features)):
            return model, features
        path, features = self.weights.verified(features)
        return recall(self._cached(features)) or self._assemble(path, features), features

    def _assemble(self, path: Path, features: Features) -> bytes:
        try:
            self.assemble(net := Network(path, features.precision))
        except (SafetensorError, ValueError) as error:
            problem = f"not the weights of {self.weights.repository}"
            raise InputError(f"{path}: {problem}. {self.weights.way_out}") from error
        cached = self._cached(features)
        with suppress(OSError):
            for outdated in cached.parent.glob(cached.name.rpartition("-")[0] + "-*.model"):
                outdated.unlink()
        return remember(cached, net.model.SerializeToString())

    def _cached(self, features: Features) -> Path:
        """Named for the code that assembles it too, so that no change can meet an old graph."""
        code = Path(__file__).read_bytes() + Path(inspect.getfile(self.assemble)).read_bytes()
        name = f"{self.name}-{features.weights}-{features.precision}-{zlib.crc32(code):08x}.model"
        return cache_folder("models") / name


def _start_on_gpu(model: bytes, options: SessionOptions) -> InferenceSession | None:
    """None, after a warning, if there is no driver, card or CUDA library to run it on."""
    with redirect_stdout(sys.stderr):  # it prints what it misses
        onnxruntime.preload_dlls()
    try:
        # TF32 keeps ten bits of each number: the vectors would not be those that a CPU gives.
        session = InferenceSession(model, options, [(CUDA, {"use_tf32": 0})], enable_fallback=0)
        if CUDA in session.get_providers():
            return session
        cause = "CUDA's libraries did not load"
    except Exception as error:  # onnxruntime's errors have no base of their own
        gist = re.search(r"CUDA failure [^;]*", str(error))  # the rest is C++ signatures
        cause = gist[0].strip() if gist else str(error)
    log.warning(f"onnxruntime's GPU provider did not start, so the model runs on the CPU: {cause}")
    return None


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def clusters(patches: np.ndarray, count: int) -> list[np.ndarray]:
    """Ward's clusters of a grid of unit vectors, as masks in the order of their first patches."""
    flat = patches.reshape(-1, patches.shape[-1])
    cosines = (flat @ flat.T)[np.triu_indices(len(flat), 1)]
    labels = fcluster(linkage(np.sqrt(np.maximum(2 - 2 * cosines, 0)), "ward"), count, "maxclust")
    return [labels.reshape(patches.shape[:2]) == label for label in dict.fromkeys(labels.tolist())]


def box(mask: np.ndarray) -> Box:
    """Around most of a cluster: a few stray patches would stretch it over the whole image."""
    (rows, columns), (height, width) = np.nonzero(mask), mask.shape
    corners = np.quantile([columns, rows], [0.1, 0.9], axis=1, method="nearest")
    (left, top), (right, bottom) = corners.tolist()
    return left / width, top / height, (right + 1) / width, (bottom + 1) / height
