"""Which pictures of a folder are the good parts that a defect task learns."""

from dataclasses import replace

from edge_secl.core.names import natural_order, some
from edge_secl.data.labels.listing import Listing
from edge_secl.errors import InputError
from edge_secl.kinds.defect.parameters import DEFECT, GOOD
from edge_secl.kinds.good import good_classes, require_clear
from edge_secl.settings import Settings

BAD_NAMES = ("bad", "defect", "defects", "defective", "ng", "nok", "fail", "reject", "abnormal", "anomaly")


def claims(listing: Listing, settings: Settings) -> bool:
    """Whether the folder has MVTec's layout: splits, with only `good` to train on."""
    trained = {sample.label.lower() for sample in listing.samples if sample.split == "train"}
    return bool(settings.good) or (trained == {GOOD} and listing.layout.startswith("split folders"))


def sorted_out(listing: Listing, settings: Settings) -> Listing:
    """The listing with its classes renamed `good` and `defect`.

    Bad parts are never learned, so they go to validation.
    """
    labels = {sample.label for sample in listing.samples if sample.split != "test"}
    alone = len(labels) == 1 and not (settings.good or settings.extend or min(labels).lower() in BAD_NAMES)
    if settings.extend and labels == {DEFECT}:
        raise InputError(
            "--extend takes in good parts, and this folder has only bad ones. Give them to `edge-secl teach --label "
            "defect`."
        )
    good = list(labels) if alone else good_classes(labels, settings.good)
    if not settings.good:  # a class that the user kept out of `train`, as MVTec's flaws are, is meant as a check
        trained = {sample.label for sample in listing.samples if sample.split == "train"}
        require_clear([name for name in trained.difference(good) if name.lower() not in BAD_NAMES], good)
    bad = sorted(labels.difference(good), key=natural_order)
    taken = [f"Taken as bad parts, which can lower the pass mark: {some(bad, len(bad))}."] if bad else []
    samples = [
        replace(sample, label=GOOD)
        if sample.label in good
        else replace(sample, label=DEFECT, split="test" if sample.split == "test" else "val")
        for sample in listing.samples
    ]
    return with_masks_expected(replace(listing, samples=samples, warnings=[*listing.warnings, *taken]))


def with_masks_expected(listing: Listing) -> Listing:
    """Masks belong in a defect task's folder, so they are not reported as skipped."""
    masks = set(map(str, listing.masks))
    return replace(listing, skipped={path: why for path, why in listing.skipped.items() if path not in masks})
