"""Scenarios that read pages and look at photographs."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from rapidocr import RapidOCR

from . import material
from .material import SENTENCES
from .runner import Results

CAT, COFFEE, ASTRONAUT = "chelsea.png", "coffee.png", "astronaut.png"


def rapidocr(folder: Path) -> Results:
    """The package, unchanged, with its three models: it finds lines, turns them, and reads them."""
    reader = RapidOCR(params={"Global.log_level": "error"})
    pages = {
        "a note": material.page(SENTENCES[1], 20, 40),
        "a page": material.page(" ".join(SENTENCES), 45, 22),
        "upside down": material.page(SENTENCES[2], 30, 30).rotate(180),
    }
    for label, page in pages.items():
        result = reader(page)
        yield f"{label}: boxes", result.boxes
        yield f"{label}: scores", np.array(result.scores)
        yield f"{label}: text", " / ".join(result.txts)


def dinov2(folder: Path) -> Results:
    """Its table of positions is resized to each image. 14 pixels make one patch."""
    session = onnxruntime.InferenceSession(folder / "dinov2.onnx")
    for names, height, width in (([CAT], 224, 224), ([COFFEE, CAT], 101, 150), ([CAT], 28, 420)):
        pixels = material.photographs(folder, names, height, width)
        states, pooled = session.run(None, {"pixel_values": pixels})
        yield f"{list(pixels.shape)}: states", states
        yield f"{list(pixels.shape)}: pooled", pooled


def detr(folder: Path) -> Results:
    session = onnxruntime.InferenceSession(folder / "detr.onnx")
    config = Path(hf_hub_download("facebook/detr-resnet-50", "config.json")).read_text()
    classes = json.loads(config)["id2label"]
    for names, height, width in (
        ([CAT], 300, 451),
        ([ASTRONAUT, CAT], 197, 230),
        ([COFFEE], 400, 600),
    ):
        pixels = material.photographs(folder, names, height, width)
        logits, boxes = session.run(None, {"pixel_values": pixels})
        # The class after the last named one means that there is no object.
        found = {classes.get(str(best)) for best in logits.argmax(axis=2).flat} - {None}
        yield f"{list(pixels.shape)}: logits", logits
        yield f"{list(pixels.shape)}: boxes", boxes
        yield f"{list(pixels.shape)}: objects", ", ".join(sorted(found))
