"""What `learn` returns. The fields are the keys of `learn --json`."""

from dataclasses import dataclass
from typing import Any

from edge_secl.data.listing import Listing
from edge_secl.data.scan import Dataset
from edge_secl.device.memory import Meter
from edge_secl.learning.plan import Plan
from edge_secl.model.structure import Model
from edge_secl.store import Store


@dataclass(frozen=True)
class Learned:
    task: str
    classes: list[str]
    head: str  # "block" or "gaussian"
    filters: dict[str, int]  # "trained" and "kept"
    expanded: bool
    validation_accuracy: float
    balanced_accuracy: float
    gaussian_accuracy: float | None  # of the Gaussian head alone, on the same images
    images: dict[str, int]  # "train" and "val"
    version: int
    store: str
    peak_mib: float
    seconds: float
    energy_joules: float | None
    plan: dict[str, Any]
    phases: list[dict[str, Any]]
    skipped: list[str]
    skip_reasons: dict[str, str]
    warnings: list[str]

    @classmethod
    def of(
        cls,
        model: Model,
        name: str,
        store: Store,
        images: Dataset,
        plan: Plan,
        meter: Meter,
        seconds: float,
        joules: float | None,
        warnings: list[str],
    ) -> "Learned":
        record = model.task(name).record
        return cls(
            task=name,
            classes=list(model.task(name).classes),
            head=record["head"],
            filters={key: sum(record[key]) * plan.trains for key in ("trained", "kept")},
            expanded=any(record["added"]) and plan.trains,
            validation_accuracy=record["validation"]["accuracy"],
            balanced_accuracy=record["validation"]["balanced_accuracy"],
            gaussian_accuracy=record.get("gaussian_accuracy"),
            images={"train": len(images.train), "val": len(images.val)},
            version=model.version,
            store=str(store.path),
            peak_mib=meter.peak_mib,
            seconds=seconds,
            energy_joules=joules and round(joules, 1),
            plan=plan.summary(),
            phases=meter.phases,
            skipped=list(images.skipped),
            skip_reasons=images.skipped,
            warnings=warnings,
        )


@dataclass(frozen=True)
class DryRun:
    task: str
    layout: str
    classes: list[str]
    counts: dict[str, dict[str, int]]
    skipped: list[str]
    skip_reasons: dict[str, str]
    duplicates: list[list[str]]
    warnings: list[str]
    plan: dict[str, Any]

    @classmethod
    def of(cls, name: str, listing: Listing, images: Dataset, plan: Plan) -> "DryRun":
        skipped, warnings = images.skipped, [*images.warnings, *plan.notes]
        found = (list(images.classes), images.counts, list(skipped), skipped, images.duplicates)
        return cls(name, listing.layout, *found, warnings, plan.summary())
