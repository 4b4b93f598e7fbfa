"""`teach`, `lessons`, `undo` and `approve`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import edge_secl
from edge_secl.cli.options import (
    BudgetOption,
    CheckOption,
    JsonOption,
    PrecisionOption,
    RegionOption,
    StoreOption,
    VideosOption,
)
from edge_secl.cli.output import print_json, print_table, report, say
from edge_secl.cli.startup import importing
from edge_secl.core.text import LISTED


def teach(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, videos, or folders of them.")],
    task: Annotated[str, Option(metavar="NAME", help="The task.")],
    label: Annotated[str | None, Option(metavar="CLASS", help="What all these images show.")] = None,
    box: Annotated[
        list[str] | None,
        Option(metavar="LABEL=X,Y,W,H", help="For a task of objects: one for each of all the objects in the picture."),
    ] = None,
    empty: Annotated[bool, Option("--empty", help="For a task of objects: the picture shows none.")] = False,
    new: Annotated[bool, Option("--new", help="Permit a new class or task.")] = False,
    key: Annotated[
        str | None, Option("--id", metavar="KEY", help="The lesson's id. A second lesson with it changes nothing.")
    ] = None,
    by: Annotated[str | None, Option(metavar="NAME", help="Who teaches. [default: user@host]")] = None,
    force: Annotated[bool, Option("--force", help="Give the lesson though it would do plain harm.")] = False,
    check: CheckOption = None,
    region: RegionOption = None,
    videos: VideosOption = False,
    trunk: Annotated[str | None, Option(metavar="NAME|PATH", help="For a new task, as in learn.")] = None,
    size: Annotated[str | None, Option(metavar="N|WxH", help="For a new task, as in learn.")] = None,
    precision: PrecisionOption = "auto",
    store: StoreOption = None,
    memory_budget: BudgetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Correct an answer, or add a class or a task, from one image or many. `undo` takes the lesson back."""
    with importing():
        from edge_secl.api.teaching import Teacher
        from edge_secl.data.labels.boxes.given import given_boxes

    teacher = Teacher(store, trunk=trunk, size=size, precision=precision, memory_budget=memory_budget, check=check)
    boxes = given_boxes(box, empty)
    result = teacher.teach(
        paths, task, label, new, boxes=boxes, region=region, videos=videos, id=key, by=by, force=force
    )
    report(asdict(result), as_json, _print_taught)


def _print_taught(result: dict[str, Any]) -> None:
    count, wrong = len(result["images"]), [image for image in result["images"] if not image["right"]]
    for image in result["images"] if count <= LISTED else wrong[:LISTED]:
        say(f"{image['path']}: {'now' if image['right'] else 'still'} {image['answer']}")
    task = f"the new task {result['task']}" if result["new_task"] else result["task"]
    label = f"the new class {result['label']}" if result["new_class"] and not result["new_task"] else result["label"]
    images = "1 image" if count == 1 else f"{count} images"
    say(f"Taught {task} {images} of {label}; {result['right']} of {count} now right.")
    replacing = f", in place of {', '.join(result['replaced'])}" if result["replaced"] else ""
    say(f"This is the lesson {result['id']}{replacing}. The store is at version {result['version']}.")
    if wrong:
        say("If the label is right, teach other pictures like those.")


def lessons(
    task: Annotated[str | None, Option(metavar="NAME", help="Only those of this task.")] = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List who taught what and when, oldest first, and mark the lessons that may be mistakes."""
    found = edge_secl.lessons(store, task=task)
    if as_json:
        for lesson in found:
            print_json(lesson)
    elif not found:
        say("There are no lessons. `edge-secl teach` gives one.")
    else:
        print_table(("Id", "Time", "By", "Task", "Pictures", "Was", "Label", "State"), map(_row, found), left=8)
        for lesson in (lesson for lesson in found if lesson["doubtful"] and lesson["open"]):
            say(f"{lesson['id']}: {lesson['doubt']}")
        if any(lesson["open"] for lesson in found):
            say(
                "\n`edge-secl undo ID...` takes open lessons back, and `edge-secl approve NAME` folds them in for good."
            )


def _row(lesson: dict[str, Any]) -> tuple[str, ...]:
    pictures = Path(*Path(lesson["names"][0]).parts[-2:]) if lesson["images"] == len(lesson["names"]) == 1 else None
    was = ", ".join(dict.fromkeys(filter(None, lesson["was"])))
    state = ("open" if lesson["open"] else "folded") + ", doubtful" * lesson["doubtful"]
    who = lesson["id"], lesson["time"], lesson["by"], lesson["task"]
    return *who, str(pictures or lesson["images"]), was, lesson["label"] or "several", state


def undo(
    ids: Annotated[list[str], Argument(metavar="ID...", help="Open lessons, as `lessons` lists them.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take lessons back, as if they had never been given. All the others stay."""
    result = edge_secl.undo(ids, store)
    if as_json:
        return print_json(result)
    for lesson in result["undone"]:
        say(f"Took back {lesson['id']}: {lesson['label'] or 'several labels'} in {lesson['task']}, by {lesson['by']}.")
    for task, classes in result["classes_gone"].items():
        say(f"Nothing is left of {', '.join(classes)} in {task}, so the ids of any later classes move down.")
    say(f"The store is at version {result['version']}.")


def approve(
    name: Annotated[str, Argument(help="What to call this version, for `rollback NAME`.")],
    replace: Annotated[bool, Option("--replace", help="Take the name from the version that has it.")] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fold the open lessons in for good, and keep this version under a name."""
    result = edge_secl.approve(name, store, replace=replace)
    if as_json:
        print_json(result)
    else:
        say(f"Version {result['version']} is approved as {result['name']}. Lessons folded in: {result['folded']}.")
