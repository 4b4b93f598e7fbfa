"""Trunks by name or from a weights file, and the empty model that a store starts from."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from edge_secl.errors import EdgeSeclError, InputError
from edge_secl.model.structure import Layer, Model
from edge_secl.trunks.blueprint import CNNS
from edge_secl.trunks.resnet import random_resnet18, resnet_layers

PRETRAINED = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
SCRATCH_RESNET = "resnet18-scratch"
NAMES = (*PRETRAINED, *CNNS, SCRATCH_RESNET)


def download(name: str) -> Path:
    """The weights of a pretrained trunk. The network is asked only when the local cache lacks them."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if name not in PRETRAINED:
        raise InputError(f"{name!r} is not a pretrained trunk. Choose from {', '.join(PRETRAINED)}.")
    cached = try_to_load_from_cache(PRETRAINED[name], "model.safetensors")
    if isinstance(cached, str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(PRETRAINED[name], "model.safetensors"))
    except Exception as error:  # the hub's client raises its HTTP library's errors, which differ by release
        raise EdgeSeclError(
            f"Could not download {PRETRAINED[name]} from huggingface.co ({type(error).__name__}). On a machine with a "
            f"network run `edge-secl fetch-trunk {name}.safetensors --trunk {name}`, copy that file here and pass "
            f"`--trunk {name}.safetensors`. `--trunk cnn` needs no download."
        ) from error


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def weights_file(trunk: str) -> Path:
    path = download(trunk) if trunk in PRETRAINED else Path(trunk).expanduser()
    if not path.is_file():
        raise InputError(f"--trunk {trunk} is neither a file nor one of {', '.join(NAMES)}.")
    return path


def new_model(trunk: str, size: int | None, method: str, frozen: bool, seed: int = 0) -> Model:
    """A model with no task. A CNN has no layers yet: its first task makes them."""
    if trunk in CNNS:
        return Model(trunk, size or 32, method)
    if trunk == SCRATCH_RESNET:
        state = random_resnet18(np.random.default_rng(seed))
        return Model(trunk, size or 128, method, layers=tuple(resnet_layers(state, state.__getitem__)))
    path = weights_file(trunk)
    layers = _read_resnet(path)
    name = "resnet50" if layers[2].name.endswith("conv2") else "resnet18"
    model = Model(name, size or 128, method, fingerprint=file_digest(path), layers=tuple(layers))
    return _for_blocks(model) if frozen else model


def _read_resnet(path: Path) -> list[Layer]:
    def read(name: str) -> np.ndarray:
        with safe_open(path, "numpy") as file:  # opened anew each time, since its mapped pages count as memory
            return file.get_tensor(name)

    try:
        with safe_open(path, "numpy") as file:
            layers = resnet_layers(set(file.keys()), read)
    except (SafetensorError, OSError, ValueError, TypeError):
        layers = []
    if not {f"layer{stage}.0" for stage in range(1, 5)} <= {layer.name for layer in layers}:
        raise InputError(
            f"{path} is not a whole ResNet in safetensors form, with torchvision's names. Make one with "
            "`edge-secl fetch-trunk FILE`, or save your own with `safetensors.torch.save_file(net.state_dict(), FILE)`."
        )
    return layers


def _for_blocks(model: Model) -> Model:
    """End the trunk at the first unit of its last stage, and choose what blocks and Gaussian heads read.

    The units after that are specific to ImageNet: they hold two fifths of the weights, and lowered accuracy.
    """
    layers = model.needed(["layer4.0"])
    cuts = tuple([x.name for x in layers if x.name.startswith(f"layer{stage}")][-1] for stage in (2, 3, 4))
    pooled = [layer.name for layer in layers]
    if model.trunk == "resnet50":  # all of its layers would make 17,000 features
        pooled = [name for name in pooled if name == "stem" or name.endswith("conv2") or name in cuts]
    return replace(model, layers=tuple(layers), cuts=cuts, pooled=tuple(pooled))
