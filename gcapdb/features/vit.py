"""DINOv2's vision transformer as an ONNX graph, assembled from the publisher's weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

HEAD_WIDTH = 64
RUNTIME = "com.microsoft"  # onnxruntime's own fused operators


def assemble(weights: Mapping[str, np.ndarray], precision: str, taps: Sequence[int]) -> bytes:
    """The serialised model: `patches` and their `positions` in, one output of tokens per tap.

    A tap is a count of blocks, after which the tokens leave through the final layer norm.
    Positions are an input so that one graph serves every image shape.
    """
    net = _Network(weights, precision)
    embedding = weights["embeddings.patch_embeddings.projection.weight"]
    patches = net.op("MatMul", "patches", embedding.reshape(len(embedding), -1).T)
    patches = net.op("Add", patches, weights["embeddings.patch_embeddings.projection.bias"])
    first = weights["embeddings.cls_token"] + weights["embeddings.position_embeddings"][:, :1]
    tokens = net.op("Concat", first, net.op("Add", patches, "positions"), axis=1)
    outputs = []
    for depth in range(1, max(taps) + 1):
        tokens = net.block(tokens, f"encoder.layer.{depth - 1}")
        if depth in taps:
            outputs.append(net.norm(tokens, "layernorm"))

    def floats(*names: str) -> list[Any]:
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, [1, None, None]) for n in names]

    graph = helper.make_graph(
        net.nodes, "dinov2", floats("patches", "positions"), floats(*outputs), net.constants
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(RUNTIME, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


class _Network:
    def __init__(self, weights: Mapping[str, np.ndarray], precision: str) -> None:
        self.weights = weights
        self.precision = precision
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def op(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        output = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def constant(self, value: np.ndarray) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.ascontiguousarray(value), name))
        return name

    def block(self, tokens: str, name: str) -> str:
        normed = self.norm(tokens, f"{name}.norm1")
        parts = [
            self.linear(normed, f"{name}.attention.attention.{part}")
            for part in ("query", "key", "value")
        ]
        heads = len(self.weights["layernorm.bias"]) // HEAD_WIDTH
        attended = self.op("MultiHeadAttention", *parts, num_heads=heads, domain=RUNTIME)
        attended = self.linear(attended, f"{name}.attention.output.dense", f"{name}.layer_scale1")
        tokens = self.op("Add", tokens, attended)
        hidden = self.linear(self.norm(tokens, f"{name}.norm2"), f"{name}.mlp.fc1")
        hidden = self.op("Gelu", hidden, domain=RUNTIME)
        hidden = self.linear(hidden, f"{name}.mlp.fc2", f"{name}.layer_scale2")
        return self.op("Add", tokens, hidden)

    def norm(self, tokens: str, name: str) -> str:
        scale, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return self.op("LayerNormalization", tokens, scale, bias, epsilon=1e-6)

    def linear(self, tokens: str, name: str, layer_scale: str | None = None) -> str:
        gain = self.weights[f"{layer_scale}.lambda1"] if layer_scale else np.float32(1)
        matrix, bias = self.weights[f"{name}.weight"].T * gain, self.weights[f"{name}.bias"] * gain
        if self.precision == "fp32":
            return self.op("Add", self.op("MatMul", tokens, matrix), bias)
        # Seven bits, not eight: x86 processors without VNNI would saturate on larger weights.
        step = np.maximum(np.abs(matrix).max(axis=0), np.float32(1e-12)) / np.float32(63)
        whole = np.round(matrix / step).astype(np.int8)
        return self.op("DynamicQuantizeMatMul", tokens, whole, step, "", bias, domain=RUNTIME)
