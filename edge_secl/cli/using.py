"""`predict`, `eval` and `status`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import edge_secl
from edge_secl.cli.checking import SheetOption
from edge_secl.cli.options import (
    JsonOption,
    LabelsOption,
    ModelOption,
    RegionOption,
    StoreOption,
    TaskDirOption,
    TaskOption,
    VideosOption,
)
from edge_secl.cli.output import complain, print_json, print_table, progress_bars, report, say, show
from edge_secl.cli.startup import importing
from edge_secl.core.framing import Region
from edge_secl.core.text import Text, percent

LISTED_MISTAKES = 5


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


def predict(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, or folders of them.")],
    task: TaskOption = None,
    region: RegionOption = None,
    heatmaps: Annotated[
        Path | None, Option(metavar="DIR", help="Draw each answer that has a heat map on its picture, in this folder.")
    ] = None,
    store: StoreOption = None,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Label images. Exits with 2 if any could not be read."""
    with importing():
        from edge_secl.data.labels.listing import list_images
        from edge_secl.inference.predictor import Predictor
        from edge_secl.kinds.answers import ERROR

    # One core an image, always: the answer for an image must not depend on how many others are asked for.
    predictor, failed = Predictor(repaired(store, model), threads=1), False
    drawn = None
    if heatmaps:
        from edge_secl.api.heatmap_files import HeatMapFiles

        drawn = HeatMapFiles(heatmaps, paths, predictor, task)
    for source, answer in predictor.predict_each(list_images(paths), task, region=region, heatmap=bool(drawn)):
        if isinstance(answer, edge_secl.ImageError):
            failed = True
            if as_json:
                print_json({"path": str(source), "error": str(answer), "reason": ERROR})
            complain("Error", f"{source}: {answer}")
            continue
        file = drawn.write(source, answer) if drawn else None
        if as_json:
            extra = {"heatmap_file": str(file)} if file else {}
            print_json({"path": str(source), **asdict(answer.without_heatmap()), **extra})
        else:
            notes = answer.details() + answer.why() + ([f"task {answer.task}"] if answer.task and not task else [])
            say(f"{source}: {answer.headline()} ({', '.join(notes)})" + (f", drawn in {file}" if file else ""))
    raise Exit(2 if failed else 0)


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
        rows = ((x["path"], x["label"], x["suggested"], percent(x["confidence"])) for x in mistakes[:LISTED_MISTAKES])
        print_table(("Surest mistakes", "Labelled", "Taken for", "Confidence"), rows, left=3)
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
    for view in found["views"]:
        say(f"\n{view['file']}, {megabytes(view['onnx_bytes'])}: {view['description']}")
        rows = ((x["level"] + 1, x["important"], x["free"], x["capacity"]) for x in view["layers"])
        print_table(("Layer", "Important", "Free", "Capacity"), rows)
    say()
    print_table(("Version", "Time", "Change"), ((v["version"], v["time"], v["action"]) for v in found["versions"]), 3)
