"""What `learn` returns. The fields are the keys of `learn --json`."""

from dataclasses import asdict, dataclass, field
from typing import Any

from edge_secl.core.framing import Region
from edge_secl.core.variation import Variation
from edge_secl.data.labels.boxes.listing import box_counts
from edge_secl.data.labels.listing import Listing
from edge_secl.data.splits.scan import Dataset
from edge_secl.kinds.kind import kind_named
from edge_secl.learning import views
from edge_secl.learning.plan import Plan, Strategy
from edge_secl.learning.run import Run
from edge_secl.learning.validation import Start
from edge_secl.model.contents import Contents
from edge_secl.model.structure import Model
from edge_secl.trunks.onnx_file.trunk import outputs_read


@dataclass(frozen=True)
class Learned:
    task: str
    classes: list[str]
    head: str  # what answers, as in `Record`
    filters: dict[str, int]  # "trained" and "kept"
    expanded: bool
    validation_accuracy: float | None  # `--extend` leaves these as they were; None for a task that `teach` started
    balanced_accuracy: float | None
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
    file: str  # the ONNX file of the task's view, in the store
    view: dict[str, Any]
    kind: str
    test_images: int = 0  # those of the folder's test split, which were not learned
    measured_on: int = 0  # how many images the accuracies were measured on
    cross_validated: bool = False  # those are more than the validation images
    accuracy_interval: list[float] | None = None  # each interval holds its share with a chance of 95%
    balanced_interval: list[float] | None = None
    unknown_rate: float | None = None  # of the task's own images
    unknown_interval: list[float] | None = None
    lopsided: bool = False  # one class holds all but a handful of the images, so the accuracy says little
    rejected: float | None = None  # of good parts, as expected at the pass mark
    bad: dict[str, int] | None = None  # the bad parts that checked that mark: "images", and how many were "caught"
    suspects: list[dict[str, Any]] = field(
        default_factory=list
    )  # "path" and "score" of pictures that were left out as odd
    found: dict[str, Any] | None = None  # of objects held out: "objects", "precision", "recall" and "count_error"
    lesson: dict[str, Any] | None = None  # of `--extend`: its "id" and "images", and how many are now "right"
    damage: dict[str, float | None] | None = None  # under sparsegrow, the estimated fall in each earlier accuracy

    @classmethod
    def of(
        cls, contents: Contents, run: Run, plan: Plan, seconds: float, joules: float | None, warnings: list[str]
    ) -> "Learned":
        name, images, meter = run.task.name, run.dataset, run.meter
        model = contents.model_of(name)
        record, trains = model.task(name).record, plan.strategy is not Strategy.GAUSSIAN
        return cls(
            task=name,
            classes=list(model.task(name).classes),
            head=record.head,
            filters={"trained": sum(record.trained) if trains else 0, "kept": sum(record.kept) if trains else 0},
            expanded=trains and any(record.added),
            validation_accuracy=record.validation.get("accuracy"),
            balanced_accuracy=record.validation.get("balanced_accuracy"),
            gaussian_accuracy=record.gaussian_accuracy,
            images={"train": len(images.train), "val": len(images.val)},
            version=contents.version,
            store=str(run.store.path),
            peak_mib=meter.peak_mib,
            seconds=seconds,
            energy_joules=joules and round(joules, 1),
            plan=plan.summary(),
            phases=meter.phases,
            skipped=list(images.skipped),
            skip_reasons=images.skipped,
            warnings=warnings,
            file=model.file,
            view=_view(model, model.task(name).region, model.task(name).variation),
            kind=run.task.kind,
            damage=None if record.damage is None else dict(record.damage),
            test_images=sum(sample.split == "test" for sample in run.listing.samples),
            **kind_named(run.task.kind).figures(model.task(name), None if run.settings.extend else images),
        )


@dataclass(frozen=True)
class DryRun:
    task: str
    layout: str
    classes: list[str]
    counts: dict[str, dict[str, int]]  # by class and split: the pictures, or the boxes where there are any
    skipped: list[str]
    skip_reasons: dict[str, str]
    duplicates: list[list[str]]
    warnings: list[str]
    plan: dict[str, Any]
    view: dict[str, Any]
    kind: str
    cell: dict[str, float] | None = None  # the "width" and "height" of the camera's pixels that one cell covers

    @classmethod
    def of(cls, start: Start, listing: Listing, images: Dataset, plan: Plan) -> "DryRun":
        skipped, warnings = images.skipped, [*start.notes, *images.warnings, *plan.notes]
        counts = box_counts(listing) if listing.objects else images.counts
        found = (list(listing.objects or images.classes), counts, list(skipped), skipped, images.duplicates)
        view = _view(start.model, start.region, start.variation)
        cell = views.cell_in_pixels(start.model, start.kind, listing, start.region)
        warnings += views.tiles_offered(start.model, start.kind, listing, start.region)
        return cls(start.name, listing.layout, *found, warnings, plan.summary(), view, start.kind, cell)


def _view(model: Model, region: Region | None, variation: Variation | None) -> dict[str, Any]:
    framing = model.view.framing
    return {
        "trunk": model.trunk.name,
        "width": framing.size.width,
        "height": framing.size.height,
        "tiles": model.trunk.tiles,
        "precision": model.trunk.precision,
        "pixel_min": framing.pixel_min,
        "pixel_max": framing.pixel_max,
        "region": region and asdict(region),
        "vary": list(variation.ways) if variation else [],
        "mean": list(model.trunk.mean),
        "std": list(model.trunk.std),
        "outputs": outputs_read(model),
    }
