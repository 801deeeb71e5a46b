"""Writes transformers.npz. Run it where torch, transformers and scikit-image are installed.

The file here is from transformers 5.27.1. stored.npz is gcapdb's own first output, in fp32.
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage import data
from transformers import AutoModel, AutoTokenizer, SiglipImageProcessorPil

REPOSITORY, REVISION = "google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
TEXTS = [
    "This is a photo of a Cat.",
    "eine Tasse Kaffee",
    "宇宙飛行士 🚀",
    "",
    "two  spaces,\ta tab and 2019",
    "a long text " * 40,
]

model, tokenizer, processor = (
    kind.from_pretrained(REPOSITORY, revision=REVISION)
    for kind in (AutoModel, AutoTokenizer, SiglipImageProcessorPil)
)
photos = [Image.fromarray(photo()) for photo in (data.chelsea, data.coffee, data.astronaut)]
lowered = [text.lower() for text in TEXTS]
ids = tokenizer(lowered, padding="max_length", max_length=64, truncation=True)["input_ids"]
with torch.no_grad():
    texts = model.text_model(input_ids=torch.tensor(ids)).pooler_output
    seen = model.vision_model(**processor(photos, return_tensors="pt"), output_hidden_states=True)
    early = model.vision_model.post_layernorm(seen.hidden_states[9])
    scenes = torch.stack([seen.pooler_output, early.mean(1), seen.last_hidden_state.mean(1)], 1)
np.savez_compressed(
    Path(__file__).with_name("transformers.npz"),
    texts=TEXTS,
    token_ids=ids,
    text_vectors=torch.nn.functional.normalize(texts, dim=-1).half(),
    scenes=torch.nn.functional.normalize(scenes, dim=-1).half(),
)
