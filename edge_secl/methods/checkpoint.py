"""Training of a whole network, saved after each epoch, so that a killed run goes on where it stopped."""

import hashlib
import json
from collections.abc import Iterator

import safetensors.torch
import torch

from edge_secl.core.files import write_whole
from edge_secl.learning.job import TrainingTask


def resumable_epochs(task: TrainingTask, seed: int, *modules: torch.nn.Module, stage: str = "") -> Iterator[int]:
    """The epochs still to run, with `modules` restored to where an earlier run of this command left them.

    Each epoch seeds torch anew, so a resumed run draws what an unbroken one would have.
    """
    whole = torch.nn.ModuleList(modules)
    shapes = {name: list(value.shape) for name, value in whole.state_dict().items()}
    identity = json.dumps([task.identity, stage, task.epochs, shapes]).encode()
    for epoch in range(_restore(task, whole, identity), task.epochs):
        torch.manual_seed(seed * 1009 + epoch)
        yield epoch
        if task.checkpoint:
            state = {name: value.cpu().contiguous() for name, value in whole.state_dict().items()}
            state["epochs"] = torch.tensor(epoch + 1)
            state["seal"] = _seal(state, identity)
            write_whole(task.checkpoint, [safetensors.torch.save(state)])


def _restore(task: TrainingTask, whole: torch.nn.Module, identity: bytes) -> int:
    """A checkpoint that is damaged, or from another command, is passed over."""
    if not task.checkpoint or not task.checkpoint.is_file():
        return 0
    try:
        state = safetensors.torch.load(task.checkpoint.read_bytes())
        if not torch.equal(state.pop("seal"), _seal(state, identity)):
            return 0
    except (safetensors.SafetensorError, KeyError):
        return 0
    done = int(state.pop("epochs"))
    whole.load_state_dict(state)
    task.progress(f"Resuming after epoch {done}", 1, 1)
    return done


def _seal(state: dict[str, torch.Tensor], identity: bytes) -> torch.Tensor:
    digest = hashlib.sha256(identity)
    for name in sorted(state):
        digest.update(state[name].numpy().tobytes())
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)
