"""What `learn` measured of a task. The fields, but for `usual`, are keys of a task in `status --json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from edge_secl.model.usual import Usual


@dataclass(frozen=True)
class Record:
    head: str = "gaussian"  # what answers; "block" where filters that it trained have a say
    validation: Mapping[str, Any] = field(default_factory=dict)  # as `metrics.score` gives it
    usual: Usual = field(default_factory=dict)  # the `novelty` of its answers, and the `score` if they have one
    taught: int = 0  # images that lessons have added since `learn`
    gaussian_accuracy: float | None = None  # of the Gaussian head alone, on the same images
    gaussian_scale: float | None = None  # that head's inverse temperature
    trained: tuple[int, ...] = ()  # filters, by stage
    kept: tuple[int, ...] = ()
    added: tuple[int, ...] = ()  # filters that were added to the capacity, by stage
    device: str = "cpu"
    budget_mib: float = 0.0
    planned_mib: int = 0
    peak_mib: float = 0.0
    seconds: float = 0.0
    energy_joules: float | None = None
    parameters: int | None = None  # of the whole network, under sparsegrow
    frozen_parameters: int | None = None
    statistics: int | None = None  # which set of BatchNorm statistics it was learned with, under sparsegrow
    damage: Mapping[str, float | None] | None = None  # the estimated fall in each earlier task's accuracy
