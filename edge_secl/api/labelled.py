"""A labelled folder that a task is tried on, as `eval` and `tune` read it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from edge_secl.core.names import normal_name, task_index
from edge_secl.core.progress import Progress
from edge_secl.core.threads import cores, in_parallel
from edge_secl.data.labels.listing import Listing, Sample, Source
from edge_secl.errors import ImageError, InputError
from edge_secl.kinds.kind import kind_named
from edge_secl.learning.validation import name_for
from edge_secl.settings import Settings

Result = TypeVar("Result")


def listed(task_dir: str | os.PathLike[str], settings: Settings, kinds: Mapping[str, str]) -> tuple[str, Listing]:
    """The name of the task that the folder is for, and its listing. `kinds` maps each task's name to its kind."""
    listing = kind_named(kinds.get(name_for(task_dir, settings))).list_task(task_dir, settings)
    return listing.name if settings.name is None else normal_name(settings.name), listing


def require_task(name: str, tasks: Sequence[str], given: bool, other_way: str = "") -> None:
    if not given and tasks and name not in tasks:
        raise InputError(f"No task is named {name!r}, like the folder. Give {other_way}--name: {', '.join(tasks)}.")
    task_index(list(tasks), name)


def chosen_split(listing: Listing) -> tuple[str, list[Sample]]:
    for split in ("test", "val"):
        if samples := [sample for sample in listing.samples if sample.split == split]:
            return split, samples
    return "all", listing.samples


def tried(
    samples: Sequence[Sample], answer: Callable[[Source], Result], skipped: dict[str, str], progress: Progress
) -> Iterator[tuple[Sample, Result]]:
    """Answer for the pictures in parallel, and yield each with its answer. Unreadable ones go into `skipped`."""

    def attempt(sample: Sample) -> Result | ImageError:
        try:
            return answer(sample.source)
        except ImageError as error:
            return error

    faults = {}
    for done, (sample, found) in enumerate(zip(samples, in_parallel(attempt, samples, cores()), strict=True), 1):
        if isinstance(found, ImageError):
            faults[str(sample.source)] = str(found)
        else:
            yield sample, found
        progress("Predicting", done, len(samples))
    if len(faults) == len(samples):
        raise InputError(f"None of the {len(samples)} images could be read. The first: {next(iter(faults.items()))}")
    skipped |= faults
