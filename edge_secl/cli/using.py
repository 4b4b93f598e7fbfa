"""`eval` and `status`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import edge_secl
from edge_secl.cli.checking import SheetOption
from edge_secl.cli.options import (
    JsonOption,
    LabelsOption,
    ModelOption,
    RegionOption,
    StoreOption,
    TaskDirOption,
    VideosOption,
)
from edge_secl.cli.output import complain, print_json, print_table, progress_bars, report, say, show
from edge_secl.core.framing import Region
from edge_secl.core.text import RANGES, Text, percent


def repaired(store: Path | None, model: Path | None = None) -> Path:
    """The path of the model file, or else of the store, whose ONNX files are first brought up to date."""
    from edge_secl.store import Store

    if model:
        if not model.is_file():
            raise edge_secl.InputError(f"There is no file {model}. Give --model a model.onnx, or use --store.")
        return model
    target = Store(store)
    target.repair()
    return target.path


def evaluate(
    task_dir: TaskDirOption,
    name: Annotated[str | None, Option(help="The task to score. [default: the folder's name]")] = None,
    labels: LabelsOption = None,
    videos: VideosOption = False,
    good: Annotated[
        list[str] | None,
        Option(metavar="CLASS", help="For a task that finds flaws: the class of good parts. [default: good]"),
    ] = None,
    route: Annotated[
        bool, Option("--route", help="Let the model pick each image's task, and report which it picked.")
    ] = False,
    region: RegionOption = None,
    store: StoreOption = None,
    model: ModelOption = None,
    output: SheetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a task on labelled images, and list its mistakes.

    Use images that it has not learned. If the folder has a test split, only that is used; otherwise its val split,
    or else all of it.
    """
    options = {key: value for key, value in locals().items() if key not in ("store", "model", "as_json")}
    with progress_bars() as progress:
        result = edge_secl.evaluate(**options, store=repaired(store, model), progress=progress)
    report(result, as_json, partial(_print_scores, sheet=output))


def _print_scores(result: dict[str, Any], sheet: Path | None) -> None:
    from edge_secl.kinds.kind import kind_named
    from edge_secl.kinds.verdict_scores import tell_verdicts

    common: Text = []
    if routed := [f"{percent(n / result['images'])} to {task}" for task, n in result.get("routed", {}).items()]:
        common.append(f"  Routed    {', '.join(routed)}")
    say(f"{result['task'] or 'No task given'}: {result['images']} images ({result['split']})")
    if any(value for key, value in result.items() if key.endswith("_interval")):
        common.append(f"  {RANGES}")
    show([*tell_verdicts(result), *kind_named(result["kind"]).tell_scores(result, common)])
    if mistakes := result["mistakes"]:
        say()
        show([kind_named(result["kind"]).tell_mistakes(mistakes)])
    if sheet or mistakes:
        say(f"\nThe pictures are in {sheet}." if sheet else f"\nTo see all {len(mistakes)}, add -o sheet.html.")


def status(
    verbose: Annotated[bool, Option("--verbose", help="Also show how each task is built, and the files.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a store's tasks, how good each is, and its versions.

    It also checks the store's files, and exits with 1 if one is damaged.
    """
    found = edge_secl.status(store)
    print_json(found) if as_json else _print_status(found, verbose)
    for damage in found["damaged"]:
        complain("Damaged", f"{damage['path']} ({damage['part']}). Restore it from a copy, or `forget` that task.")
    raise Exit(1 if found["damaged"] else 0)


def _pass_mark(mark: dict[str, Any]) -> tuple[str, ...]:
    missed, rejected = f"{mark['missed']} of {mark['bad_images']}", f"{mark['rejected']} of {mark['good_images']}"
    return ", ".join(mark["good"]), missed, rejected, "due to be checked again" if mark["due"] else "unchanged"


def _megabytes(size: int | None) -> str:
    return "missing" if size is None else f"{size / 1e6:.1f} MB"


def _print_status(found: dict[str, Any], verbose: bool) -> None:
    from edge_secl.model.pass_mark import counts_in_words

    say(f"{found['store']}: version {found['version']}, {_megabytes(found['store_bytes'])}\n")
    rows = ((x["name"], x["description"], x["validated"], x["taught"]) for x in found["tasks"])
    print_table(("Task", "What it does", "As measured by `learn`", "Pictures taught since"), rows, left=3)
    if marks := [(task["name"], *_pass_mark(task["pass_mark"])) for task in found["tasks"] if task["pass_mark"]]:
        say()
        print_table(("Pass mark of", "Good", "Bad parts missed", "Good parts rejected", "Since then"), marks, left=5)
    for task in found["tasks"]:
        if task["expected"]:
            say(f"\n{task['name']} passes a picture with {counts_in_words(task['expected'])}.")
    if verbose:
        _print_build(found)
    say()
    print_table(("Version", "Time", "Change"), ((v["version"], v["time"], v["action"]) for v in found["versions"]), 3)


def _print_build(found: dict[str, Any]) -> None:
    views = {view["file"]: view["description"] for view in found["views"]}

    def row(task: dict[str, Any]) -> tuple[str, ...]:
        sees = views[task["file"]] + (f", region {Region(**task['region']).drawn}" if task["region"] else "")
        filters = f"{sum(task['kept'])} of {sum(task['trained'])}" if any(task["trained"]) else "none trained"
        return task["name"], sees, task["file"], filters, _megabytes(task["bytes"])

    say(f"\nThe method is {found['method']}. A filter is one pattern detector in a layer of a network.\n")
    print_table(("Task", "Network", "File", "Own filters kept", "Size"), map(row, found["tasks"]), left=3)
    for view in found["views"]:
        say(f"\n{view['file']}, {_megabytes(view['onnx_bytes'])}: {view['description']}")
        if any(layer["important"] for layer in view["layers"]):
            rows = ((x["level"] + 1, x["important"], x["free"], x["capacity"]) for x in view["layers"])
            print_table(("Layer", "Filters in use", "Free", "Room for"), rows)
