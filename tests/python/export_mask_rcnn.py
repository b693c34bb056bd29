"""Writes torchvision's Mask R-CNN, with random weights, to the path given. It needs PyTorch."""

import sys

import torch
from torchvision.models.detection import maskrcnn_resnet50_fpn

torch.manual_seed(0)
model = maskrcnn_resnet50_fpn(
    weights=None, weights_backbone=None, min_size=200, max_size=300, box_score_thresh=0.0
)
outputs = ["boxes", "labels", "scores", "masks"]
torch.onnx.export(
    model.eval(),
    ([torch.rand(3, 240, 320)],),
    sys.argv[1],
    dynamo=False,
    opset_version=17,
    input_names=["image"],
    output_names=outputs,
    dynamic_axes={"image": {1: "height", 2: "width"}} | {name: {0: "objects"} for name in outputs},
)
