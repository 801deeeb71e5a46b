"""SigLIP 2: tiny random weights against numpy, and the real ones against transformers."""

import hashlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster
from made_up import COLOURS, draw
from PIL import Image
from ports import free_port
from safetensors.numpy import load_file
from scipy.special import softmax
from sentencepiece import SentencePieceProcessor
from skimage import data
from tiny_siglip2 import write_tiny_siglip2

import gcapdb
from gcapdb.features import (
    default_features,
    hub,
    load_extractor,
    load_text_encoder,
    siglip2,
)
from gcapdb.features.onnx import unit
from gcapdb.settings import CLASSIC, DINOV2, SIGLIP2

PINNED = Path(__file__).parent / "siglip2"
PHOTOS = [Image.fromarray(photo()) for photo in (data.chelsea, data.coffee, data.astronaut)]


@pytest.fixture(scope="module")
def tiny_folder(model_dir):
    return model_dir / "siglip2"


@pytest.fixture
def tiny(tiny_folder, monkeypatch):
    monkeypatch.setenv("GCAPDB_MODEL_DIR", str(tiny_folder))
    return tiny_folder


def extractor(precision):
    return load_extractor(replace(SIGLIP2, precision=precision))[0]


def cosines(these, those):
    return (unit(np.float32(these)) * unit(np.float32(those))).sum(axis=-1)


class Plain:
    """The two towers in numpy, with nothing folded or left out."""

    def __init__(self, folder):
        self.w = load_file(folder / "model.safetensors")
        self.tokenizer = SentencePieceProcessor(str(folder / "tokenizer.model"))

    def linear(self, x, name):
        return x @ self.w[f"{name}.weight"].T + self.w[f"{name}.bias"]

    def norm(self, x, name):
        z = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return z * self.w[f"{name}.weight"] + self.w[f"{name}.bias"]

    def attention(self, q, k, v, name):
        q, k, v = (x.reshape(len(x), -1, 64).swapaxes(0, 1) for x in (q, k, v))
        return self.linear(np.hstack(softmax(q @ k.mT / 8, axis=2) @ v), f"{name}.out_proj")

    def mlp(self, x, name):
        h = self.linear(x, f"{name}.mlp.fc1")
        h = h * (1 + np.tanh((2 / np.pi) ** 0.5 * (h + 0.044715 * h**3))) / 2
        return self.linear(h, f"{name}.mlp.fc2")

    def blocks(self, x, tower):
        x = x + self.w[f"{tower}.embeddings.position_embedding.weight"]
        for block in (f"{tower}.encoder.layers.{n}" for n in range(12)):
            normed, name = self.norm(x, f"{block}.layer_norm1"), f"{block}.self_attn"
            x = x + self.attention(*(self.linear(normed, f"{name}.{p}_proj") for p in "qkv"), name)
            x = x + self.mlp(self.norm(x, f"{block}.layer_norm2"), block)
            yield x

    def scene(self, image):
        pixels = np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR)) / 255 * 2 - 1
        name, head = "vision_model.embeddings.patch_embedding", "vision_model.head"
        x = np.einsum(
            "rycxk,dkyx->rcd",
            pixels.reshape(14, 16, 14, 16, 3),
            self.w[f"{name}.weight"],
            optimize=True,
        )
        states = list(self.blocks(x.reshape(196, -1) + self.w[f"{name}.bias"], "vision_model"))
        early, late = (self.norm(states[n], "vision_model.post_layernorm") for n in (8, 11))
        parts = zip(
            (self.w[f"{head}.probe"][0], late, late),
            np.split(self.w[f"{head}.attention.in_proj_weight"], 3),
            np.split(self.w[f"{head}.attention.in_proj_bias"], 3),
        )
        x = self.attention(*(x @ matrix.T + bias for x, matrix, bias in parts), f"{head}.attention")
        joint = x + self.mlp(self.norm(x, f"{head}.layernorm"), head)
        return unit(np.vstack([joint, early.mean(axis=0), late.mean(axis=0)]))

    def text(self, text):
        ids = [*self.tokenizer.encode(text.lower())[:63], 1, *[0] * 64][:64]
        *_, x = self.blocks(
            self.w["text_model.embeddings.token_embedding.weight"][ids], "text_model"
        )
        return self.linear(self.norm(x[-1], "text_model.final_layer_norm"), "text_model.head")


def test_the_image_tower_equals_a_plain_forward_pass(tiny):
    true = Plain(tiny).scene(PHOTOS[0])
    assert extractor("fp32").extract(PHOTOS[0])[-1].vector == pytest.approx(true.ravel(), abs=1e-5)
    assert (
        cosines(extractor("int8").extract(PHOTOS[0])[-1].vector.reshape(3, -1), true).min() > 0.99
    )


def test_the_text_tower_equals_a_plain_forward_pass(tiny):
    texts, plain = ["A Cat", "zebra stripes", "", "雪", "long " * 50], Plain(tiny)
    true = unit(np.array([plain.text(text) for text in texts]))
    found = load_text_encoder(SIGLIP2).encode(texts)
    assert found.dtype == np.float32 and np.linalg.norm(found, axis=1) == pytest.approx(1)
    assert cosines(found, true).min() > 0.99
    assert (found @ true.T).argmax(axis=1).tolist() == list(range(len(texts)))


def test_a_texts_vector_depends_on_neither_company_nor_threads(tiny):
    texts, shared = ["sun", "sea", "a file name with \udcff", "a\0b"], load_text_encoder(SIGLIP2)
    with ThreadPoolExecutor(4) as pool:
        alone = np.vstack(list(pool.map(shared.encode, [[text] for text in texts])))
    assert alone == pytest.approx(load_text_encoder(SIGLIP2).encode(texts), abs=1e-6)


def test_the_text_tower_needs_no_weights_until_there_is_a_text(monkeypatch, tmp_path):
    monkeypatch.setenv("GCAPDB_MODEL_DIR", str(tmp_path))
    assert load_text_encoder(DINOV2) is None and load_text_encoder(CLASSIC) is None
    encoder = load_text_encoder(SIGLIP2)
    assert encoder.encode([]).shape == (0, encoder.width) == (0, 768)
    with pytest.raises(gcapdb.InputError, match=r"no model\.safetensors of google/siglip2"):
        encoder.encode(["cat"])


@pytest.mark.parametrize("content", [None, b"", b"not a tokenizer"])
def test_a_missing_or_damaged_tokenizer_is_named(tiny, monkeypatch, tmp_path, content):
    (tmp_path / "model.safetensors").symlink_to(tiny / "model.safetensors")
    if content is not None:
        (tmp_path / "tokenizer.model").write_bytes(content)
    monkeypatch.setenv("GCAPDB_MODEL_DIR", str(tmp_path))
    with pytest.raises(gcapdb.InputError, match=r"tokenizer\.model"):
        load_text_encoder(SIGLIP2).encode(["cat"])


def test_weights_that_were_replaced_are_refused_for_texts_too(monkeypatch, tmp_path):
    monkeypatch.setenv("GCAPDB_MODEL_DIR", str(write_tiny_siglip2(tmp_path)))
    features = load_extractor(SIGLIP2)[1]
    load_text_encoder(features).encode(["cat"])
    write_tiny_siglip2(tmp_path, seed=1)
    with pytest.raises(gcapdb.InputError, match="not the weights that this collection"):
        load_text_encoder(features).encode(["cat"])


@pytest.mark.parametrize("size", [(1, 1), (3000, 8), (300, 200)])
def test_any_shape_gives_six_finite_regions_and_a_scene(tiny, size):
    regions = extractor("int8").extract(PHOTOS[1].resize(size))
    shapes = [(region.modality, len(region.vector)) for region in regions]
    assert shapes == [("region", 768)] * 6 + [("scene", 2304)]
    for region in regions:
        left, top, right, bottom = region.box
        assert np.isfinite(region.vector).all()
        assert 0 <= left < right <= 1 and 0 <= top < bottom <= 1


def test_dask_workers_give_the_vectors_of_a_local_add(tiny, tmp_path):
    for number, photo in enumerate(PHOTOS):
        photo.save(tmp_path / f"{number}.jpg")
    rows = [{"image": str(tmp_path / f"{n}.jpg"), "tags": [f"term{n}"]} for n in range(3)]
    captions = []
    with LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as dask:
        for name, scheduler in ("here", None), ("there", dask.scheduler_address):
            with gcapdb.open(tmp_path / f"{name}.gcap") as photos:
                photos.add(rows, features="siglip2", scheduler=scheduler)
                captions.append(dict(photos.caption(tmp_path / "1.jpg", exact=True)))
    assert captions[0] == captions[1] and max(captions[0], key=captions[0].get) == "term1"


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ({".": "siglip2"}, SIGLIP2),
        ({".": "dinov2"}, DINOV2),
        ({"dinov2": "dinov2"}, DINOV2),
        ({"dinov2": "dinov2", "siglip2": "siglip2"}, SIGLIP2),
        ({".": "dinov2", "siglip2-base-patch16-224": "siglip2"}, SIGLIP2),
    ],
)
def test_the_default_is_the_best_model_in_the_folder(
    tiny_folder, monkeypatch, tmp_path, caplog, folders, expected
):
    files = {"dinov2": hub.DINOV2.find(), "siglip2": tiny_folder / "model.safetensors"}
    for folder, model in folders.items():
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "model.safetensors").symlink_to(files[model])
    monkeypatch.setenv("GCAPDB_MODEL_DIR", str(tmp_path))
    assert default_features() == expected
    assert ("starts on DINOv2" in caplog.text) == (expected == DINOV2)
    for model in folders.values():
        assert getattr(hub, model.upper()).find().samefile(files[model])


def vectors(id_, **lengths):
    regions = {modality: np.arange(n) / n for modality, n in lengths.items()}
    return {"image": id_, "tags": [id_], "regions": regions}


@pytest.mark.parametrize(
    ("lengths", "given", "expected"),
    [
        ({}, None, "siglip2"),
        ({"sound": 4}, None, "siglip2"),
        ({"sound": 4}, "dinov2", "dinov2"),
        ({"region": 384}, None, "dinov2"),
        ({"region": 384, "scene": 1536}, "dinov2", "dinov2"),
        ({"region": 768, "scene": 2304}, None, "siglip2"),
    ],
)
def test_the_first_file_chooses_the_model_that_suits_the_vectors(
    file_photos, tmp_path, lengths, given, expected
):
    file_photos.add(vectors("row", **lengths) if lengths else [])
    assert file_photos.info().get("features") is None
    done = file_photos.add(draw(tmp_path / "a.png", "red"), features=given)
    assert (done.added, file_photos.info()["features"]) == (1, expected)


def test_rows_of_dinov2_vectors_serve_files_at_once(file_photos, tmp_path):
    photo, row = draw(tmp_path / "a.png", "red"), vectors("row", region=384, scene=1536)
    with gcapdb.open(tmp_path / "together.gcap") as together:
        assert together.add(photo, row).added == 2
    file_photos.add(row)
    assert file_photos.caption(photo).ids == ["row"]


@pytest.mark.parametrize(("length", "features"), [(4, None), (768, None), (4, "siglip2")])
def test_own_vectors_need_no_weights_even_to_refuse_a_file(
    file_photos, tmp_path, monkeypatch, length, features
):
    monkeypatch.setenv("GCAPDB_MODEL_DIR", str(tmp_path))  # a search for weights would raise
    file_photos.add(vectors("row", region=length), features=features)
    (problem,) = file_photos.add(photo := draw(tmp_path / "a.png", "red")).problems
    assert "vector" in str(problem)
    with pytest.raises(gcapdb.InputError, match="vector"):
        file_photos.caption(photo)


def test_on_a_cluster_the_workers_weights_choose(file_photos, model_dir, tmp_path, caplog):
    only_dinov2 = {"GCAPDB_MODEL_DIR": str(model_dir / "dinov2")}
    with LocalCluster(
        n_workers=1, host="127.0.0.1", dashboard_address=None, env=only_dinov2
    ) as dask:
        file_photos.add(draw(tmp_path / "a.png", "red"), scheduler=dask.scheduler_address)
    assert file_photos.info()["features"] == "dinov2" and "starts on DINOv2" in caplog.text


def python(program, home, **variables):
    """In a process of its own, since the hub's client reads its variables once."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "GCAPDB_MODEL"))}
    environment = kept | {"HF_HUB_CACHE": str(home), "NO_PROXY": "127.0.0.1"} | variables
    command = [sys.executable, "-c", f"from gcapdb.features import *; {program}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("offline", ["0", "1"])
def test_without_the_hub_the_default_is_the_model_in_its_cache(tmp_path, offline):
    unreachable = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "HF_HUB_OFFLINE": offline}
    failed = python("load_extractor(default_features())", tmp_path, **unreachable)
    assert "could not fetch google/siglip2" in failed.stderr and "Downloading" not in failed.stderr
    snapshot = tmp_path / "models--facebook--dinov2-small/snapshots" / hub.DINOV2.revision
    snapshot.mkdir(parents=True)
    (snapshot / "model.safetensors").symlink_to(hub.DINOV2.find())
    done = python("print(load_extractor(default_features())[1].name)", tmp_path, **unreachable)
    assert done.stdout == "dinov2\n" and "starts on DINOv2" in done.stderr


@pytest.fixture
def tiny_hub(tiny_folder):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            revision, name = self.path.split("/")[-2:]
            content = (tiny_folder / name).read_bytes()
            self.send_response(200 if revision == hub.SIGLIP2.revision else 404)
            self.send_header("X-Repo-Commit", revision)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_one_announced_download_serves_both_towers(tiny_hub, tmp_path):
    chosen = python("print(default_features().name)", tmp_path, HF_ENDPOINT=tiny_hub)
    assert chosen.stdout == "siglip2\n" and not list(tmp_path.rglob("*.safetensors"))
    first = python("load_extractor(default_features())", tmp_path, HF_ENDPOINT=tiny_hub)
    assert first.stderr.index("(1.5 GB)") < first.stderr.index("100%")
    program = "print(load_text_encoder(default_features()).encode(['cat']).shape)"
    later = python(program, tmp_path, HF_ENDPOINT=tiny_hub, HF_HUB_OFFLINE="1")
    assert later.stdout == "(1, 768)\n" and "Downloading" not in later.stderr


def test_the_real_text_tower_agrees_with_transformers(real_siglip2):
    true, encoder = np.load(PINNED / "transformers.npz"), siglip2.Siglip2Text(SIGLIP2)
    texts = true["texts"].tolist()
    assert cosines(encoder.encode(texts), true["text_vectors"]).min() > 0.99
    assert [encoder._token_ids(text) for text in texts] == true["token_ids"].tolist()


def test_the_real_image_tower_agrees_with_transformers_and_with_what_collections_hold(
    real_siglip2, monkeypatch, tmp_path
):
    true, stored = np.load(PINNED / "transformers.npz"), np.load(PINNED / "stored.npz")
    monkeypatch.setenv("GCAPDB_CACHE", str(tmp_path))  # the fp32 graph is too large to keep
    found = list(map(extractor("fp32").extract, PHOTOS))
    scenes = np.array([regions[-1].vector.reshape(3, -1) for regions in found])
    assert scenes == pytest.approx(true["scenes"], abs=5e-4)
    vectors = np.array([[region.vector for region in regions[:-1]] for regions in found])
    assert vectors == pytest.approx(stored["regions"], abs=5e-4)
    boxes = np.array([[region.box for region in regions[:-1]] for regions in found])
    assert boxes == pytest.approx(stored["boxes"])


def test_the_real_int8_towers_match_photos_to_their_words(real_siglip2):
    found = map(extractor("int8").extract, PHOTOS)
    scenes = np.array([regions[-1].vector.reshape(3, -1) for regions in found])
    assert cosines(scenes, np.load(PINNED / "transformers.npz")["scenes"]).min() > 0.98
    texts = load_text_encoder(SIGLIP2).encode(["a cat", "eine Tasse Kaffee", "宇宙飛行士"])
    assert (texts @ scenes[:, 0].T).argmax(axis=1).tolist() == [0, 1, 2]


def test_words_and_added_terms_work_with_no_tags_and_terms_are_embedded_once(
    tiny, file_db, tmp_path, monkeypatch
):
    for colour in COLOURS:
        draw(tmp_path / "in" / f"{colour}.png", colour)
    with gcapdb.open(file_db) as photos:
        photos.add(tmp_path / "in", features="siglip2")
        assert len(photos.similar(text="a red wall")) == 3
        photos.add_terms("wall", about="a painted wall")
        assert len(photos.similar(term="wall", image="red.png")) == 2
    monkeypatch.delattr(siglip2.Siglip2Text, "encode")
    with gcapdb.open(file_db) as photos:
        assert len(photos.similar(term="wall")) == 3


def test_the_real_model_finds_photos_by_words_and_explains_a_names_part(real_siglip2, file_photos):
    names = ["chelsea.png", "coffee.png", "rocket.jpg", "astronaut.png", "motorcycle_left.png"]
    file_photos.add([files("skimage.data") / name for name in names], features="siglip2")
    for text, name in ("a cat", 0), ("eine Tasse Kaffee", 1), ("ロケット", 2):
        assert file_photos.similar(text=text).ids[0] == names[name]
    file_photos.add_terms("pet", about="a cat")
    file_photos.tag("motorcycle_left.png", "motorcycle")
    (guess,) = file_photos.suggest(only="untagged")
    assert (guess.image, guess.ids, guess.uncalibrated) == ("chelsea.png", ["pet"], {"pet"})
    new = files("skimage.data") / "motorcycle_right.png"
    why = file_photos.explain(new, "motorcycle")
    assert {each.kind for each in why.evidence} == {"image", "name"}
    score = dict(file_photos.caption(new, exact=True))["motorcycle"]
    assert sum(each.share for each in why.evidence) == pytest.approx(score, rel=1e-4)
