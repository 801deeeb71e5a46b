"""Transformers on onnxruntime: finding their weights, assembling a graph, and starting it."""

import hashlib
import inspect
import os
import re
import sys
import zlib
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnxruntime import InferenceSession, SessionOptions
from safetensors import SafetensorError, safe_open

from gcapdb.errors import GcapError, InputError
from gcapdb.files import cache_folder, replacing
from gcapdb.progress import log
from gcapdb.settings import Features

CUDA = "CUDAExecutionProvider"
RUNTIME = "com.microsoft"  # onnxruntime's own fused operators
WEIGHTS = "model.safetensors"
HEAD_WIDTH = 64
_WAY_OUT = (
    f"Put its {WEIGHTS} in a folder and name that in GCAPDB_MODEL_DIR, "
    "or start the collection with `features='classic'`, which needs no download."
)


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

    def input(self, name: str) -> str:
        self.graph.input.append(self._floats(name))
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

    def linear(self, tokens: str, name: str, gain: np.ndarray | float = 1.0) -> str:
        matrix, bias = self[f"{name}.weight"].T * gain, self[f"{name}.bias"] * gain
        if self.precision == "fp32":
            return self.op("Add", self.op("MatMul", tokens, matrix), bias)
        # Seven bits, not eight: x86 processors without VNNI would saturate on larger weights.
        step = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / 63
        whole = np.round(matrix / step).astype(np.int8)
        return self.op("DynamicQuantizeMatMul", tokens, whole, step, "", bias, domain=RUNTIME)

    def _floats(self, name: str) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self.onnx.TensorProto.FLOAT, None)

    def _constant(self, value: np.ndarray) -> str:
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(self.onnx.numpy_helper.from_array(value, name))
        return name


@dataclass(frozen=True)
class Model:
    """A publisher's weights, and the function that makes a graph of them."""

    name: str
    repository: str
    revision: str
    assemble: Callable[[Network], None]

    def start(self, features: Features) -> tuple[InferenceSession, Features]:
        """The GPU has no int8 operators, so it serves the collections that are fp32, or new."""
        options = SessionOptions()
        options.intra_op_num_threads = 1  # an image for each core is faster than all cores on one
        options.log_severity_level = 3
        if features.precision != "int8" and CUDA in onnxruntime.get_available_providers():
            model, completed = self.load(replace(features, precision="fp32"))
            if session := _start_on_gpu(model, options):
                return session, completed
        model, completed = self.load(replace(features, precision=features.precision or "int8"))
        return InferenceSession(model, options, ["CPUExecutionProvider"]), completed

    def load(self, features: Features) -> tuple[bytes, Features]:
        """The serialised graph, and `features` with the digest of its weights."""
        if model := self._read_cached(features):
            return model, features
        weights = self.find(WEIGHTS)
        with weights.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if features.weights not in (None, digest):
            raise InputError(
                f"{weights}: not the weights that this collection's vectors came from (SHA-256 "
                f"{features.weights}). Name the folder that has those in GCAPDB_MODEL_DIR."
            )
        features = replace(features, weights=digest)
        return self._read_cached(features) or self._assemble(weights, features), features

    def find(self, name: str) -> Path:
        if folder := os.environ.get("GCAPDB_MODEL_DIR"):
            if not (path := Path(folder).expanduser() / name).is_file():
                raise InputError(f"{folder}: no weights of {self.repository} here. {_WAY_OUT}")
            return path
        from huggingface_hub import hf_hub_download

        try:  # given a commit, it asks the hub only for what its cache lacks
            return Path(hf_hub_download(self.repository, name, revision=self.revision))
        except Exception as error:  # the client raises its HTTP library's errors as well as its own
            cause = type(error).__name__
            raise GcapError(f"could not fetch {self.repository} ({cause}). {_WAY_OUT}") from error

    def _assemble(self, weights: Path, features: Features) -> bytes:
        try:
            self.assemble(net := Network(weights, features.precision))
        except SafetensorError as error:
            raise InputError(f"{weights}: not {self.repository}. {_WAY_OUT}") from error
        model = net.model.SerializeToString()
        with suppress(OSError), replacing(self._cached(features)) as file:
            file.writelines([zlib.crc32(model).to_bytes(4), model])
        return model

    def _read_cached(self, features: Features) -> bytes | None:
        with suppress(OSError), self._cached(features).open("rb") as file:
            checksum, model = file.read(4), file.read()
            if checksum == zlib.crc32(model).to_bytes(4):
                return model
        return None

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
