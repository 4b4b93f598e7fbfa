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
from edge_secl.core.text import Text, percent


def repaired(store: Path | None, model: Path | None = None) -> Path:
    """What a command that only reads should open. A store's `model.onnx` is first brought up to date."""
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
        Option(metavar="CLASS", help="A class that should pass, if the others are flaws. [default: good]"),
    ] = None,
    route: Annotated[bool, Option("--route", help="Give the model no task, and report where images went.")] = False,
    region: RegionOption = None,
    store: StoreOption = None,
    model: ModelOption = None,
    output: SheetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a labelled folder, and list the mistakes: its test split, else val, else everything."""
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
    show([*tell_verdicts(result), *kind_named(result["kind"]).tell_scores(result, common)])
    if mistakes := result["mistakes"]:
        say()
        show([kind_named(result["kind"]).tell_mistakes(mistakes)])
    if sheet or mistakes:
        say(f"\nThe pictures are in {sheet}." if sheet else f"\nTo see all {len(mistakes)}, add -o sheet.html.")


def status(store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Show the tasks, the filters important and free, sizes and versions. Exits with 1 if a file is damaged."""
    found = edge_secl.status(store)
    (print_json if as_json else _print_status)(found)
    for damage in found["damaged"]:
        complain("Damaged", f"{damage['path']} ({damage['part']}). Restore it from a copy, or `forget` that task.")
    raise Exit(1 if found["damaged"] else 0)


def _pass_mark(mark: dict[str, Any]) -> tuple[str, ...]:
    missed, rejected = f"{mark['missed']} of {mark['bad_images']}", f"{mark['rejected']} of {mark['good_images']}"
    return ", ".join(mark["good"]), missed, rejected, "due to be checked again" if mark["due"] else "unchanged"


def _print_status(found: dict[str, Any]) -> None:
    from edge_secl.model.pass_mark import counts_in_words

    def megabytes(size: int | None) -> str:
        return "missing" if size is None else f"{size / 1e6:.1f} MB"

    say(f"{found['store']}: version {found['version']}, {found['method']}, {megabytes(found['store_bytes'])}\n")
    views = {view["file"]: view["description"] for view in found["views"]}

    def sees(task: dict[str, Any]) -> str:
        return views[task["file"]] + (f", region {Region(**task['region']).drawn}" if task["region"] else "")

    print_table(
        ("Task", "Sees", "Head", "Classes", "Validation", "Taught since", "Filters kept", "Size"),
        (
            (
                task["name"],
                sees(task),
                task["head"],
                len(task["classes"]),
                task["validated"],
                task["taught"],
                f"{sum(task['kept'])} of {sum(task['trained'])}",
                megabytes(task["bytes"]),
            )
            for task in found["tasks"]
        ),
        left=3,
    )
    if marks := [(task["name"], *_pass_mark(task["pass_mark"])) for task in found["tasks"] if task["pass_mark"]]:
        say()
        print_table(("Pass mark of", "Good", "Bad parts missed", "Good parts rejected", "Since then"), marks, left=5)
    for task in found["tasks"]:
        if task["expected"]:
            say(f"\n{task['name']} passes a picture with {counts_in_words(task['expected'])}.")
    for view in found["views"]:
        say(f"\n{view['file']}, {megabytes(view['onnx_bytes'])}: {view['description']}")
        rows = ((x["level"] + 1, x["important"], x["free"], x["capacity"]) for x in view["layers"])
        print_table(("Layer", "Important", "Free", "Capacity"), rows)
    say()
    print_table(("Version", "Time", "Change"), ((v["version"], v["time"], v["action"]) for v in found["versions"]), 3)
