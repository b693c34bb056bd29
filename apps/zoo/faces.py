"""Face detectors: the MTCNN cascade and RetinaFace."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import ops

from common import IMAGE, Tensors, Workload, image_case, image_inputs, images
from detection import busy_case, empty_case
from layers import conv_bn, relative_to, resize_like
from weights import calibrate, randomize, rescale, threshold_keeping

# Pyramid scales in 32nds, each about 0.7 of the one before.
PYRAMID = (16, 11, 8, 6)

leaky_conv = partial(conv_bn, activation=partial(nn.LeakyReLU, 0.1))


def _prelu_conv(inputs: int, outputs: int, kernel: int, pool: int = 0) -> nn.Sequential:
    block = nn.Sequential(nn.Conv2d(inputs, outputs, kernel), nn.PReLU(outputs))
    if pool:
        block.append(nn.MaxPool2d(pool, stride=2, ceil_mode=True))
    return block


class ProposalNet(nn.Module):
    """P-Net: scores 12x12 windows at a stride of 2."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            _prelu_conv(3, 10, 3, pool=2),
            _prelu_conv(10, 16, 3),
            _prelu_conv(16, 32, 3),
        )
        self.classify = nn.Conv2d(32, 2, 1)
        self.regress = nn.Conv2d(32, 4, 1)
        self.threshold = 0.0

    def forward(self, x: Tensor) -> Tensors:
        x = self.trunk(x)
        return self.classify(x).softmax(1)[:, 1], self.regress(x)


class CropNet(nn.Module):
    """R-Net and O-Net: score square crops and regress `points` coordinates."""

    def __init__(self, side: int, convs: nn.Module, flat: int, points: int) -> None:
        super().__init__()
        width = 128 * side // 24
        self.side = side
        self.trunk = nn.Sequential(
            convs, nn.Flatten(), nn.Linear(flat, width), nn.PReLU(width)
        )
        self.classify = nn.Linear(width, 2)
        self.regress = nn.Linear(width, points)
        self.threshold = 0.0

    def forward(self, images: Tensor, image: Tensor, boxes: Tensor) -> Tensors:
        regions = torch.cat((image.float().unsqueeze(1), boxes), dim=1)
        crops = ops.roi_align(
            images, regions, self.side, sampling_ratio=2, aligned=True
        )
        x = self.trunk(crops)
        return self.classify(x).softmax(1)[:, 1], self.regress(x)


def _shift(boxes: Tensor, offsets: Tensor) -> Tensor:
    size = boxes[:, 2:] - boxes[:, :2]
    return boxes + offsets * torch.cat((size, size), dim=1)


def _square(boxes: Tensor) -> Tensor:
    centre = (boxes[:, :2] + boxes[:, 2:]) / 2
    size = boxes[:, 2:] - boxes[:, :2]
    half = torch.maximum(size[:, :1], size[:, 1:]) / 2
    return torch.cat((centre - half, centre + half), dim=1)


def _pyramid_level(images: Tensor, scale: int) -> Tensor:
    size = (images.size(2) * scale // 32, images.size(3) * scale // 32)
    return F.interpolate(images, size=size, mode="bilinear")


class MTCNN(nn.Module):
    """The whole cascade in one graph, for images of at least 64x64."""

    def __init__(self) -> None:
        super().__init__()
        refine = nn.Sequential(
            _prelu_conv(3, 28, 3, pool=3),
            _prelu_conv(28, 48, 3, pool=3),
            _prelu_conv(48, 64, 2),
        )
        output = nn.Sequential(
            _prelu_conv(3, 32, 3, pool=3),
            _prelu_conv(32, 64, 3, pool=3),
            _prelu_conv(64, 64, 3, pool=2),
            _prelu_conv(64, 128, 2),
        )
        self.pnet = ProposalNet()
        self.rnet = CropNet(24, refine, flat=576, points=4)
        self.onet = CropNet(48, output, flat=1152, points=14)

    def propose(self, images: Tensor) -> tuple[Tensor, Tensor]:
        levels = []
        for scale in PYRAMID:
            scores, offsets = self.pnet(_pyramid_level(images, scale))
            image, y, x = torch.where(scores > self.pnet.threshold)
            corner = 2 * torch.stack((x, y), dim=1).float()
            windows = torch.cat((corner, corner + 12), dim=1) * (32 / scale)
            boxes = _shift(windows, offsets.permute(0, 2, 3, 1)[image, y, x])
            levels.append((image, boxes, scores[image, y, x]))
        image, boxes, scores = (torch.cat(part) for part in zip(*levels, strict=True))
        keep = ops.batched_nms(boxes, scores, image, 0.5)
        return image[keep], _square(boxes[keep])

    def refine(self, images: Tensor, image: Tensor, boxes: Tensor) -> Tensors:
        scores, offsets = self.rnet(images, image, boxes)
        passed = scores > self.rnet.threshold
        image, boxes = image[passed], _shift(boxes, offsets)[passed]
        keep = ops.batched_nms(boxes, scores[passed], image, 0.5)
        return image[keep], _square(boxes[keep])

    def forward(self, images: Tensor) -> Tensors:
        image, boxes = self.refine(images, *self.propose(images))
        scores, offsets = self.onet(images, image, boxes)
        corner, size = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
        landmarks = corner.repeat(1, 5) + (offsets[:, 4:] + 0.5) * size.repeat(1, 5)
        boxes = _shift(boxes, offsets[:, :4])
        (passed,) = torch.where(scores > self.onet.threshold)
        keep = ops.batched_nms(boxes[passed], scores[passed], image[passed], 0.5)
        keep = passed[keep]
        return (
            relative_to(boxes[keep], images),
            scores[keep],
            relative_to(landmarks[keep], images),
            image[keep],
        )


def _separable_stage(inputs: int, outputs: int, depth: int, stride: int) -> nn.Module:
    stage = nn.Sequential()
    for _ in range(depth):
        stage.append(leaky_conv(inputs, inputs, 3, stride, groups=inputs))
        stage.append(leaky_conv(inputs, outputs, 1))
        inputs, stride = outputs, 1
    return stage


class ContextHead(nn.Module):
    """An SSH context module and the predictions for two anchors per cell."""

    def __init__(self) -> None:
        super().__init__()
        linear_conv = partial(conv_bn, kernel=3, activation=nn.Identity)
        self.near = linear_conv(64, 32)
        self.reduce = leaky_conv(64, 16, 3)
        self.middle = linear_conv(16, 16)
        self.far = nn.Sequential(leaky_conv(16, 16, 3), linear_conv(16, 16))
        self.predict = nn.ModuleList(nn.Conv2d(64, 2 * n, 1) for n in (4, 2, 10))

    def forward(self, x: Tensor) -> list[Tensor]:
        reduced = self.reduce(x)
        x = torch.cat((self.near(x), self.middle(reduced), self.far(reduced)), 1).relu()
        return [
            conv(x).permute(0, 2, 3, 1).reshape(x.size(0), -1, values)
            for conv, values in zip(self.predict, (4, 2, 10), strict=True)
        ]


class RetinaFace(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stage8 = nn.Sequential(
            leaky_conv(3, 8, 3, stride=2),
            _separable_stage(8, 16, depth=1, stride=1),
            _separable_stage(16, 32, depth=2, stride=2),
            _separable_stage(32, 64, depth=2, stride=2),
        )
        self.stage16 = _separable_stage(64, 128, depth=6, stride=2)
        self.stage32 = _separable_stage(128, 256, depth=2, stride=2)
        self.lateral = nn.ModuleList(leaky_conv(c, 64, 1) for c in (64, 128, 256))
        self.merge8 = leaky_conv(64, 64, 3)
        self.merge16 = leaky_conv(64, 64, 3)
        self.heads = nn.ModuleList(ContextHead() for _ in range(3))

    def forward(self, images: Tensor) -> Tensors:
        c8 = self.stage8(images)
        c16 = self.stage16(c8)
        p32 = self.lateral[2](self.stage32(c16))
        p16 = self.merge16(self.lateral[1](c16) + resize_like(p32, c16))
        p8 = self.merge8(self.lateral[0](c8) + resize_like(p16, c8))
        levels = [head(p) for head, p in zip(self.heads, (p8, p16, p32), strict=True)]
        offsets, logits, landmarks = (
            torch.cat(part, dim=1) for part in zip(*levels, strict=True)
        )
        return offsets, logits.softmax(-1), landmarks


def mtcnn() -> Workload:
    model = MTCNN()
    randomize(model)
    sample = images(4, 256, 256)
    level = _pyramid_level(sample, PYRAMID[0])
    calibrate(model.pnet, lambda: model.pnet(level))
    rescale(model.pnet, "regress", 0.05)
    model.pnet.threshold = threshold_keeping(model.pnet(level)[0], 100)
    proposals = model.propose(sample)
    for net in (model.rnet, model.onet):
        calibrate(net, partial(net.__call__, sample, *proposals))
        rescale(net, "regress", 0.05)
        scores = net(sample, *proposals)[0]
        net.threshold = threshold_keeping(scores, len(scores) // 3)
    outputs = ("boxes", "scores", "landmarks", "image_index")
    return Workload(
        model,
        inputs={"images": IMAGE},
        outputs={name: {0: "faces"} for name in outputs},
        example=partial(image_inputs, 2, 192, 224),
        cases={
            "check-small": busy_case(1, 128, 160),
            "check-odd": busy_case(3, 241, 317),
            "check-empty": empty_case(2, 64, 67),
            "bench-small": busy_case(1, 250, 250),
            "bench-medium": busy_case(1, 480, 640),
            "bench-large": busy_case(2, 563, 750),
        },
    )


def retinaface() -> Workload:
    model = RetinaFace()
    randomize(model)
    calibrate(model, lambda: model(images(8, 256, 256)))
    outputs = ("box_offsets", "scores", "landmark_offsets")
    return Workload(
        model,
        inputs={"images": IMAGE},
        outputs={name: {0: "batch", 1: "anchors"} for name in outputs},
        example=partial(image_inputs, 2, 128, 160),
        cases={
            "check-small": image_case(1, 32, 32),
            "check-odd": image_case(3, 97, 131),
            "check-strip": image_case(2, 7, 211),
            "bench-small": image_case(1, 250, 250),
            "bench-medium": image_case(1, 640, 640),
            "bench-large": image_case(2, 1080, 1437),
        },
    )
