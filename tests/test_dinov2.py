import os
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from made_up import draw
from PIL import Image
from safetensors.numpy import load_file
from scipy.special import erf, softmax
from skimage import data

import gcapdb
from gcapdb.features import dinov2, hub, onnx
from gcapdb.features.onnx import unit
from gcapdb.settings import DINOV2


@pytest.fixture(scope="module")
def model():
    return dinov2.Dinov2(replace(DINOV2, precision="int8"))


def bicubic(old, new, a=-0.75):
    """The resampling matrix that the model was trained with; Pillow's has a = -0.5 and smooths."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    d = np.abs(centres[:, None] - taps)
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((new, old))
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), weights)
    return matrix


def plain_forward(w, pixels):
    """The transformer in numpy, from the publisher's weights."""

    def linear(x, name):
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(x, name):
        z = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return z * w[f"{name}.weight"] + w[f"{name}.bias"]

    x = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    rows, columns = len(x) // 14, x.shape[1] // 14
    name, positions = (
        "embeddings.patch_embeddings.projection",
        w["embeddings.position_embeddings"][0],
    )
    x = np.einsum(
        "rycxk,dkyx->rcd", x.reshape(rows, 14, columns, 14, 3), w[f"{name}.weight"], optimize=True
    )
    grid = positions[1:].reshape(37, 37, -1)
    resized = np.einsum("ry,cx,yxd->rcd", bicubic(37, rows), bicubic(37, columns), grid)
    x = np.vstack(
        [
            w["embeddings.cls_token"][0] + positions[0],
            x.reshape(-1, 384) + w[f"{name}.bias"] + resized.reshape(-1, 384),
        ]
    )
    for block in (f"encoder.layer.{n}" for n in range(12)):
        q, k, v = (
            linear(norm(x, f"{block}.norm1"), f"{block}.attention.attention.{part}").reshape(
                -1, 6, 64
            )
            for part in ("query", "key", "value")
        )
        mixed = np.einsum("hij,jhd->ihd", softmax(np.einsum("ihd,jhd->hij", q, k) / 8, axis=2), v)
        x += (
            linear(mixed.reshape(-1, 384), f"{block}.attention.output.dense")
            * w[f"{block}.layer_scale1.lambda1"]
        )
        h = linear(norm(x, f"{block}.norm2"), f"{block}.mlp.fc1")
        x += (
            linear(h * (1 + erf(h / 2**0.5)) / 2, f"{block}.mlp.fc2")
            * w[f"{block}.layer_scale2.lambda1"]
        )
    return norm(x, "layernorm")


def test_the_assembled_model_equals_a_plain_forward_pass(model):
    pixels = np.asarray(Image.fromarray(data.chelsea()).resize((84, 56)))
    true = plain_forward(load_file(hub.DINOV2.find()), pixels)
    assert dinov2.Dinov2(replace(DINOV2, precision="fp32")).tokens(pixels)[-1] == pytest.approx(
        true, abs=1e-3
    )
    rough = model.tokens(pixels)[-1]
    assert (unit(rough) * unit(true)).sum(axis=1).mean() > 0.98


def test_a_new_collection_is_fp32_only_on_a_gpu_and_an_old_one_keeps_its_precision():
    new = dinov2.Dinov2(DINOV2)
    on_gpu = onnx.CUDA in new._session.get_providers()
    assert new.features.precision == ("fp32" if on_gpu else "int8")
    for precision in "int8", "fp32":
        stored = replace(new.features, precision=precision)
        assert dinov2.Dinov2(stored).features == stored


@pytest.mark.parametrize("size", [(1, 1), (10, 5), (3000, 8), (300, 200)])
def test_any_shape_gives_finite_regions_and_one_scene(model, size):
    regions = model.extract(Image.fromarray(data.coffee()).resize(size))
    assert [region.modality for region in regions] == ["region"] * 6 + ["scene"]
    for region in regions:
        left, top, right, bottom = region.box
        assert np.isfinite(region.vector).all()
        assert 0 <= left < right <= 1 and 0 <= top < bottom <= 1


def test_a_model_that_is_not_there_names_the_way_out(monkeypatch, tmp_path):
    monkeypatch.setenv("GCAPDB_MODEL_DIR", str(tmp_path))
    with pytest.raises(gcapdb.GcapError, match="features='classic'"):
        dinov2.Dinov2(DINOV2)
    (tmp_path / "model.safetensors").write_text("not weights")
    with pytest.raises(gcapdb.GcapError, match="features='classic'"):
        dinov2.Dinov2(DINOV2)


def test_other_weights_than_the_collections_are_refused():
    with pytest.raises(gcapdb.InputError, match="not the weights that this collection"):
        dinov2.Dinov2(replace(DINOV2, weights="0" * 64))


def test_a_cached_graph_serves_only_the_code_that_assembled_it(model, monkeypatch, tmp_path):
    monkeypatch.setenv("GCAPDB_CACHE", str(tmp_path))
    usual, _ = dinov2.MODEL.load(model.features)
    source = Path(dinov2.__file__).read_text("utf-8").replace("TAPS = (9, 12)", "TAPS = (1, 2)")
    (tmp_path / "edited.py").write_text(source, "utf-8")
    edited = runpy.run_path(str(tmp_path / "edited.py"))["MODEL"]
    assert len(edited.load(model.features)[0]) < len(usual) / 2
    assert len(list((tmp_path / "models").iterdir())) == 1


def test_a_damaged_cached_graph_is_assembled_again(model, monkeypatch, tmp_path):
    monkeypatch.setenv("GCAPDB_CACHE", str(tmp_path))
    whole, _ = dinov2.MODEL.load(model.features)
    (cached,) = (tmp_path / "models").iterdir()
    cached.write_bytes(cached.read_bytes()[:-1])
    assert dinov2.MODEL.load(model.features)[0] == whole


def test_telemetry_is_off_before_the_libraries_load():
    program = """
import os, sys, gcapdb.features
assert not {"onnxruntime", "huggingface_hub"} & set(sys.modules)
from huggingface_hub.constants import HF_HUB_DISABLE_TELEMETRY
assert HF_HUB_DISABLE_TELEMETRY and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)


def test_running_the_model_leaves_no_telemetry_behind(tmp_path):
    """onnxruntime keeps a device id and its unsent events under the user's cache folder."""
    home = tmp_path / "home"
    env = {name: x for name, x in os.environ.items() if not name.endswith("_TELEMETRY")}
    script = (
        "import sys, gcapdb; gcapdb.open(sys.argv[1]).add(sys.argv[2], features='dinov2'); "
        "from huggingface_hub import constants; assert constants.HF_HUB_DISABLE_TELEMETRY"
    )
    picture = draw(tmp_path / "a.png", "red")
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "c.gcap", picture],
        env=env | {"HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache")},
        check=True,
    )
    assert not list(home.rglob("Microsoft"))
