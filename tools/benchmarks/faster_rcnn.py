"""torchvision's Faster R-CNN on our ResNet-18, fine-tuned whole on one set. `objects.py` runs this in the peer's venv.

python faster_rcnn.py WEIGHTS SET WIDTH HEIGHT CPU_SECONDS

It sees pictures at the area of our view, and prints its boxes for the test pictures in COCO's form. The time leaves out
the imports and the test. Its pyramid and heads are half of torchvision's width, and it samples fewer regions, so that a
processor gets it several times as many steps.
"""

import json
import math
import resource
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision import tv_tensors
from torchvision.models import resnet18
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign
from torchvision.transforms import v2

WIDTH, RATE, WARM_UP = 128, 4e-4, 0.05
SCALES, LARGEST = (0.7, 1.4), 448  # of a training picture; and the side of the crop that is taken of it


def detector(weights: Path, classes: int) -> FasterRCNN:
    trunk = resnet18(norm_layer=FrozenBatchNorm2d)
    trunk.load_state_dict(load_file(weights))
    pyramid = BackboneWithFPN(trunk, {"layer2": "0", "layer3": "1", "layer4": "2"}, [128, 256, 512], WIDTH)
    model = FasterRCNN(
        pyramid,
        rpn_anchor_generator=AnchorGenerator(((12, 24), (40, 64), (96, 140), (200, 280)), ((0.5, 1, 2),) * 4),
        rpn_post_nms_top_n_train=500,
        box_roi_pool=MultiScaleRoIAlign(["0", "1", "2"], 7, 2),
        box_head=TwoMLPHead(WIDTH * 7**2, 512),
        box_predictor=FastRCNNPredictor(512, classes + 1),
        box_batch_size_per_image=128,
        box_score_thresh=0.01,
        box_detections_per_img=300,
    )
    model.transform.resize = lambda image, target: (image, target)  # pictures come at their size
    return model


def read(path: Path, area: int) -> tuple[torch.Tensor, dict[str, torch.Tensor], float]:
    """The picture at about this area, its boxes, and the zoom."""
    image = Image.open(path).convert("RGB")
    zoom = math.sqrt(area / math.prod(image.size))
    width, height = (round(zoom * side) for side in image.size)
    rows = np.reshape((path.parents[1] / "labels" / f"{path.stem}.txt").read_text().split(), (-1, 5)).astype(np.float32)
    corners = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 1:3] + rows[:, 3:] / 2])
    corners *= [width, height] * 2
    boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(height, width))
    pixels = v2.functional.to_image(image.resize((width, height), Image.Resampling.BILINEAR))
    return pixels, {"boxes": boxes, "labels": torch.from_numpy(rows[:, 0]).long() + 1}, zoom


def augmented(pixels: torch.Tensor, target: dict[str, torch.Tensor]) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    zoom = math.exp(torch.empty(()).uniform_(*map(math.log, SCALES)))
    size = [round(zoom * side) for side in pixels.shape[1:]]
    changes = [
        v2.Resize(size),
        v2.RandomCrop([min(side, LARGEST) for side in size]),
        v2.RandomHorizontalFlip(),
        v2.RandomVerticalFlip(0.25),
        v2.ColorJitter(0.25, 0.25, 0.15),
        v2.ClampBoundingBoxes(),
        v2.SanitizeBoundingBoxes(2),
        v2.ToDtype(torch.float32, scale=True),
    ]
    return v2.Compose(changes)(pixels, target)


def main(weights: Path, folder: Path, area: int, seconds: float) -> None:
    torch.manual_seed(0)
    started, steps = time.process_time(), 0
    pictures = [read(path, area)[:2] for path in sorted(folder.glob("train/images/*"))]
    model = detector(weights, max(int(x["labels"].max()) for _, x in pictures if len(x["labels"])))
    model = model.to(memory_format=torch.channels_last).train()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    while (done := (time.process_time() - started) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = RATE * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        pixels, target = augmented(*pictures[int(torch.randint(len(pictures), ()))])
        loss = torch.stack(list(model([pixels], [target]).values())).sum()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5)
        optimizer.step()
        optimizer.zero_grad()
        if (steps := steps + 1) % 50 == 0:
            print(f"{done:.0%}: step {steps}, loss {loss.item():.3f}", file=sys.stderr, flush=True)
    costs = {"cpu_seconds": time.process_time() - started, "steps": steps}
    costs["peak_mib"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    model.eval().requires_grad_(False)
    found = []
    for number, path in enumerate(sorted(folder.glob("test/images/*"))):
        pixels, _, zoom = read(path, area)
        (answer,) = model([pixels / 255])
        for (x, y, right, bottom), label, score in zip(
            *(answer[x].tolist() for x in ("boxes", "labels", "scores")), strict=True
        ):
            box = [value / zoom for value in (x, y, right - x, bottom - y)]
            found.append({"image_id": number, "category_id": label - 1, "bbox": box, "score": score})
    print(json.dumps(costs | {"torchvision": version("torchvision"), "found": found}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) * int(sys.argv[4]), float(sys.argv[5]))
