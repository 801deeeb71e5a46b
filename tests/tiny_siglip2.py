"""A folder for GCAPDB_MODEL_DIR: SigLIP 2's tensors, random, and thin inside each block.

Vectors have the real model's lengths, and alike images get alike vectors. Texts mean nothing.
"""

import io
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from sentencepiece import SentencePieceTrainer

WIDTH, ATTENTION, HIDDEN, PIECES = 768, 128, 32, 300


def write_tiny_siglip2(folder: Path, seed: int = 0) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    save_file(_tensors(np.random.default_rng(seed)), folder / "model.safetensors")
    (folder / "tokenizer.model").write_bytes(_tokenizer())
    return folder


def _tensors(rng):
    tensors = {}

    def draw(name, *shape, mean=0.0, deviation=0.1):
        tensors[name] = mean + deviation * rng.standard_normal(shape, np.float32)

    def linear(name, outputs, inputs):
        draw(f"{name}.weight", outputs, inputs, deviation=inputs**-0.5)
        draw(f"{name}.bias", outputs)

    def norm(name):
        draw(f"{name}.weight", WIDTH, mean=1.0)
        draw(f"{name}.bias", WIDTH)

    def mlp(name):
        linear(f"{name}.mlp.fc1", HIDDEN, WIDTH)
        linear(f"{name}.mlp.fc2", WIDTH, HIDDEN)

    for tower, length in ("vision_model", 196), ("text_model", 64):
        draw(f"{tower}.embeddings.position_embedding.weight", length, WIDTH)
        for block in (f"{tower}.encoder.layers.{n}" for n in range(12)):
            norm(f"{block}.layer_norm1")
            for part in "qkv":
                linear(f"{block}.self_attn.{part}_proj", ATTENTION, WIDTH)
            linear(f"{block}.self_attn.out_proj", WIDTH, ATTENTION)
            norm(f"{block}.layer_norm2")
            mlp(block)

    draw("vision_model.embeddings.patch_embedding.weight", WIDTH, 3, 16, 16)
    draw("vision_model.embeddings.patch_embedding.bias", WIDTH)
    norm("vision_model.post_layernorm")
    draw("vision_model.head.probe", 1, 1, WIDTH, deviation=1.0)
    draw("vision_model.head.attention.in_proj_weight", 3 * ATTENTION, WIDTH, deviation=0.04)
    draw("vision_model.head.attention.in_proj_bias", 3 * ATTENTION)
    linear("vision_model.head.attention.out_proj", WIDTH, ATTENTION)
    norm("vision_model.head.layernorm")
    mlp("vision_model.head")

    draw("text_model.embeddings.token_embedding.weight", PIECES, WIDTH, deviation=3.0)
    norm("text_model.final_layer_norm")
    linear("text_model.head", WIDTH, WIDTH)
    return tensors


def _tokenizer():
    """A token for each letter, and bytes for the rest. Special tokens have the real one's ids."""
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter([string.ascii_lowercase]),
        model_writer=model,
        model_type="char",
        vocab_size=PIECES,
        byte_fallback=True,
        pad_id=0,
        eos_id=1,
        bos_id=2,
        unk_id=3,
        minloglevel=2,
    )
    return model.getvalue()
