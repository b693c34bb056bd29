"""Convolutional networks: pretrained OCR, classifiers with random weights, and 8-bit forms."""

import shutil
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torchvision
from onnxruntime import quantization
from PIL import Image, ImageDraw, ImageFont

from .layout import ORIGINAL, Inputs, export, read_inputs, write_inputs
from .texts import paragraphs


def pages(count: int, height: int, width: int) -> Inputs:
    """A batch of images of printed text."""
    texts, font = paragraphs(), ImageFont.load_default(24)
    images = []
    for page in range(count):
        image = Image.new("RGB", (width, height), "white")
        for top in range(8, height - 30, 40):
            ImageDraw.Draw(image).text((8, top), texts[page + top], "black", font)
        images.append(np.asarray(image, np.float32).transpose(2, 0, 1) / 127.5 - 1)
    return {"x": np.stack(images)}


def noise(*shapes: tuple[int, ...]) -> list[Inputs]:
    return [{"x": torch.randn(shape).numpy()} for shape in shapes]


def calibrated(model: Any, batch: torch.Tensor) -> Any:
    """Gives batch norms the statistics of one batch, so that random weights keep their scale."""
    model.eval()
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
            norm.momentum = 1.0
            norm.weight.fill_(0.5)
            norm.bias.fill_(0.5)
            norm.train()
    model(batch)
    return model.eval()


def quantize(source: Path, folder: Path) -> None:
    """Statically, with the settings that ONNX Runtime advises for processors without VNNI."""
    input_sets = read_inputs(source)

    class Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
        remaining = iter(input_sets[:2])

        def get_next(self) -> Inputs | None:
            return next(self.remaining, None)

    quantization.quantize_static(
        onnx.load(source / "model.onnx"),
        write_inputs(folder, input_sets),
        Calibration(),
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    shutil.copyfile(source / "model.onnx", folder / ORIGINAL)


def write_ocr(root: Path) -> None:
    shipped = Path(str(distribution("rapidocr").locate_file("rapidocr/models")))
    whole = [pages(1, height, width) for height, width in ((160, 320), (320, 480), (544, 736))]
    shutil.copyfile(shipped / "PP-OCRv6_det_small.onnx", write_inputs(root / "ppocr_det", whole))
    lines = [pages(count, 48, width) for count, width in ((1, 320), (2, 488), (6, 400))]
    shutil.copyfile(shipped / "PP-OCRv6_rec_small.onnx", write_inputs(root / "ppocr_rec", lines))


def write(root: Path, zoo: Path) -> None:
    write_ocr(root)
    mobile = calibrated(torchvision.models.mobilenet_v3_large(), torch.randn(8, 3, 128, 128))
    photos = noise((1, 3, 224, 224), (2, 3, 256, 320), (16, 3, 224, 224))
    export(root / "mobilenet_v3", mobile, photos, {0: "batch", 2: "height", 3: "width"})
    regnet = calibrated(torchvision.models.regnet_y_800mf(), torch.randn(8, 3, 128, 128))
    export(root / "regnet_y", regnet, photos, {0: "batch", 2: "height", 3: "width"})
    video = calibrated(torchvision.models.video.r2plus1d_18(), torch.randn(2, 3, 8, 48, 48))
    clips = noise((1, 3, 4, 48, 48), (1, 3, 8, 64, 64), (1, 3, 8, 80, 96))
    export(root / "r2plus1d", video, clips, {0: "batch", 2: "frames", 3: "height", 4: "width"})
    quantize(root / "mobilenet_v3", root / "mobilenet_v3_uint8")
    quantize(zoo / "resnet50", root / "resnet50_uint8")
