"""Trunks by name or from a weights file, and the empty model that a store starts from."""

import logging
from dataclasses import replace
from pathlib import Path

from edge_secl.core.framing import Framing, Size
from edge_secl.device.memory import release
from edge_secl.errors import EdgeSeclError, InputError
from edge_secl.model.structure import Int8, Model
from edge_secl.model.tensors import parameters_digest
from edge_secl.settings import METHODS, Settings
from edge_secl.trunks import cnn, dinov2, resnet
from edge_secl.trunks.family import Family, Request
from edge_secl.trunks.int8 import ranges
from edge_secl.trunks.onnx_file import trunk as onnx_file

FAMILIES = {"resnet": resnet.FAMILY, "dinov2": dinov2.FAMILY, "onnx": onnx_file.FAMILY, "cnn": cnn.FAMILY}
PRETRAINED = {name: hub for family in FAMILIES.values() for name, hub in family.pretrained.items()}
NAMES = {name: family for family in FAMILIES.values() for name in (*family.pretrained, *family.untrained)}
WEIGHTS = "model.safetensors"  # in a repository on the hub


def family_of(model: Model) -> Family:
    return FAMILIES[model.trunk.family]


def download(name: str) -> Path:
    """A pretrained trunk's weights, the same on every device. The network is asked only if the cache lacks them."""
    from huggingface_hub import constants

    if name not in PRETRAINED:
        raise InputError(f"{name!r} is not a pretrained trunk. Choose from {', '.join(PRETRAINED)}.")
    repository, commit = PRETRAINED[name]
    # The cache's documented layout. The hub's own look-up loads its HTTP client, which takes 0.4 s and 20 MiB.
    cached = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots", commit, WEIGHTS)
    if cached.is_file():
        return cached
    from huggingface_hub import hf_hub_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(hf_hub_download(repository, WEIGHTS, revision=commit))
    except Exception as error:  # the hub's client raises its HTTP library's errors, which differ by release
        raise EdgeSeclError(
            f"Could not download {repository} from huggingface.co ({type(error).__name__}). On a machine with a "
            f"network run `edge-secl fetch-trunk {name}.safetensors --trunk {name}`, copy that file here and pass "
            f"`--trunk {name}.safetensors`. `--trunk cnn` needs no download."
        ) from error


def weights_file(trunk: str) -> Path:
    path = download(trunk) if trunk in PRETRAINED else Path(trunk).expanduser()
    if not path.is_file():
        raise InputError(f"--trunk {trunk} is neither a file nor one of {', '.join(NAMES)}.")
    return path


def family_reading(file: Path) -> Family:
    """A file that no family claims is left to the ResNets, whose refusal says what to give."""
    return next((family for family in FAMILIES.values() if family.reads(file)), resnet.FAMILY)


def new_model(
    trunk: str, size: Size | int | None, method: str, frozen: bool, settings: Settings | None = None
) -> Model:
    """A model with no task."""
    file = None if trunk in NAMES and trunk not in PRETRAINED else weights_file(trunk)
    family = family_reading(file) if file and trunk not in NAMES else NAMES[trunk]
    request = _request(family, trunk, file, size, frozen, settings or Settings())
    return replace(family.create(request), method=method)


def reframed(stored: Model, size: Size | None, settings: Settings) -> Model:
    """A model with no task, on the trunk that `stored` has, in single precision."""
    family = family_of(stored)
    request = _request(family, stored.trunk.name, None, size, METHODS[stored.method].frozen, settings)
    return replace(family.reframed(stored.with_trunk(int8=None), request), method=stored.method)


def suits_int8(model: Model) -> bool:
    """Whether this is one of the trunks on which int8 was measured to cost no accuracy."""
    return METHODS[model.method].frozen and ranges.packaged_file(model.trunk).is_file()


def in_int8(model: Model, known: Int8 | None = None) -> Model:
    """`model`, which has no task, in 8-bit arithmetic. `known` is that of another view of its trunk."""
    quantiser = family_of(model).quantiser
    if not (quantiser and model.trunk.fingerprint and METHODS[model.method].frozen):
        raise InputError(
            "--precision int8 is for a pretrained ResNet or DINOv2 under --method secl, and this is "
            f"{model.trunk.name} under {model.method}. Leave --precision out."
        )
    if known is None:
        tensors = quantiser.tensors(model, ranges.ranges_of(reframed(model, None, Settings()), quantiser.watching))
        known = Int8(parameters_digest(list(tensors.items())), tensors)
        release()
    return quantiser.applied(model, known)


def _request(
    family: Family, name: str, file: Path | None, size: Size | int | None, frozen: bool, settings: Settings
) -> Request:
    if settings.shapes_trunk and family is not onnx_file.FAMILY:
        raise InputError(
            f"--trunk-outputs, --trunk-mean and --trunk-std are for a trunk from an ONNX file, and {name} is none. "
            "Leave them out, or give --trunk FILE.onnx."
        )
    return Request(name, file, Framing(Size.parse(size or family.size)), frozen, settings, size is not None)
