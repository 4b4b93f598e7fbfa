"""The baseline: one whole pretrained ResNet-18 fine-tuned for a task, as a PyTorch tutorial would do it.

AdamW at 1e-3 on one cycle, 8 epochs, batches of 32, flips, all training images. Prints its test accuracy, and the
seconds that testing took, as JSON. `--fair` gives it what edge-secl has: classes that weigh alike, bf16 where the
processor has it, and the channels last in memory. The modules are named as torchvision names them, so its weights load.
"""

import argparse
import json
import time
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.listing import list_task
from edge_secl.device.cuda import training_precision
from edge_secl.methods.interpreter import normalised
from edge_secl.trunks.catalog import weights_file

BATCH = 32


class Unit(nn.Module):
    def __init__(self, inputs: int, filters: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, filters, 3, stride, 1, bias=False), nn.BatchNorm2d(filters)
        self.conv2, self.bn2 = nn.Conv2d(filters, filters, 3, 1, 1, bias=False), nn.BatchNorm2d(filters)
        shortcut = [nn.Conv2d(inputs, filters, 1, stride, bias=False), nn.BatchNorm2d(filters)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self, state: dict[str, torch.Tensor], classes: int) -> None:
        super().__init__()
        inputs = width = len(state["conv1.weight"])
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        for stage in range(4):
            filters = width << stage
            units = nn.Sequential(Unit(inputs, filters, 2 if stage else 1), Unit(filters, filters, 1))
            self.add_module(f"layer{stage + 1}", units)
            inputs = filters
        self.load_state_dict({name: value for name, value in state.items() if not name.startswith("fc.")})
        self.fc = nn.Linear(inputs, classes)

    def maps(self, x: torch.Tensor) -> torch.Tensor:
        x = F.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        for stage in range(1, 5):
            x = self.get_submodule(f"layer{stage}")(x)
        return x

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.fc(self.maps(x).mean((2, 3)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task_dir")
    parser.add_argument("--trunk", default="resnet18")
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--rate", type=float, default=1e-3)
    parser.add_argument("--fair", action="store_true")
    parser.add_argument("--validate", action="store_true", help="hold out a fifth of each class, and score on that")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.manual_seed(0)
    samples = list_task(args.task_dir).samples
    classes = sorted({sample.label for sample in samples})
    if args.validate:
        train = sorted((sample for sample in samples if sample.split == "train"), key=lambda sample: sample.label)
        samples = [replace(sample, split="train" if i % 5 else "test") for i, sample in enumerate(train)]

    def load(split: str) -> tuple[torch.Tensor, torch.Tensor]:
        chosen = [sample for sample in samples if sample.split == split]
        pixels = torch.from_numpy(np.stack([load_pixels(sample.source, args.size) for sample in chosen]))
        return pixels.to(args.device), torch.tensor([classes.index(s.label) for s in chosen], device=args.device)

    images, labels = load("train")
    network = ResNet18(load_file(weights_file(args.trunk)), len(classes)).to(args.device)
    counts, bf16 = labels.bincount(minlength=len(classes)).float(), False
    weights = counts.mean() / counts.clamp_min(1) if args.fair else torch.ones_like(counts)
    if args.fair:
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        bf16 = training_precision(args.device) == torch.bfloat16
    steps = -(-len(images) // BATCH)
    optimizer = torch.optim.AdamW(network.parameters(), args.rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, args.rate, total_steps=steps * args.epochs)
    for _ in range(args.epochs):
        for chosen in torch.randperm(len(images)).tensor_split(steps):
            batch = images[chosen]
            batch = torch.where(torch.rand(len(batch), 1, 1, 1, device=args.device) < 0.5, batch.flip(2), batch)
            with torch.autocast(args.device, torch.bfloat16, bf16):
                logits = network(normalised(batch))
            loss = (F.cross_entropy(logits.float(), labels[chosen], reduction="none") * weights[labels[chosen]]).mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    loss.item()  # waits for a GPU to finish

    started = time.perf_counter()
    images, labels = load("test")
    with torch.no_grad():
        predicted = torch.cat([network.eval()(normalised(batch)).argmax(1) for batch in images.split(BATCH)])
    accuracy = (predicted == labels).float().mean().item()
    print(json.dumps({"accuracy": accuracy, "test_seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main()
