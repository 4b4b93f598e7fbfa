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
from edge_secl.core.text import LISTED, number_of


def teach(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, videos, or folders of them.")],
    task: Annotated[str, Option(metavar="NAME", help="The task to teach.")],
    label: Annotated[str | None, Option(metavar="CLASS", help="What all these images show.")] = None,
    box: Annotated[
        list[str] | None,
        Option(metavar="LABEL=X,Y,W,H", help="For a task of objects: a box. Give one for every object in the picture."),
    ] = None,
    empty: Annotated[bool, Option("--empty", help="For a task of objects: the picture shows none.")] = False,
    new: Annotated[bool, Option("--new", help="Allow --label or --task to be a name that is not known yet.")] = False,
    key: Annotated[
        str | None, Option("--id", metavar="KEY", help="An id for the lesson. Giving it a second time changes nothing.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="NAME", help="The teacher's name, for `lessons` to show. [default: user@host]")
    ] = None,
    force: Annotated[bool, Option("--force", help="Give the lesson even if it would do harm.")] = False,
    check: CheckOption = None,
    region: RegionOption = None,
    videos: VideosOption = False,
    trunk: Annotated[
        str | None, Option(metavar="NAME|FILE", help="A new task's pretrained network, as for `learn`.")
    ] = None,
    size: Annotated[str | None, Option(metavar="N|WxH", help="A new task's picture size, as for `learn`.")] = None,
    precision: PrecisionOption = "auto",
    store: StoreOption = None,
    memory_budget: BudgetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Correct an answer, or add a class or a task, from one image or many.

    Each call is a lesson. It takes effect at once, and `undo` takes it back.
    """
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
    images = number_of(count, "image")
    say(f"Taught {task} {images} of {label}; {result['right']} of {count} now right.")
    now = f"The store is at version {result['version']}."
    replacing = f", in place of {', '.join(result['replaced'])}" if result["replaced"] else ""
    say(f"This is the lesson {result['id']}{replacing}, which `undo` takes back. {now}")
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
        print_table(
            ("Id", "Time", "By", "Task", "Pictures", "Answer was", "Taught as", "State"), map(_row, found), left=8
        )
        for lesson in (lesson for lesson in found if lesson["doubtful"] and lesson["open"]):
            say(f"{lesson['id']}: {lesson['doubt']}")
        if any(lesson["open"] for lesson in found):
            say("\nAn open lesson can be taken back with `edge-secl undo ID`.")
            say("`edge-secl approve NAME` folds all open lessons into the model for good.")


def _row(lesson: dict[str, Any]) -> tuple[str, ...]:
    pictures = Path(*Path(lesson["names"][0]).parts[-2:]) if lesson["images"] == len(lesson["names"]) == 1 else None
    was = ", ".join(dict.fromkeys(filter(None, lesson["was"])))
    state = ("open" if lesson["open"] else "folded") + ", doubtful" * lesson["doubtful"]
    who = lesson["id"], lesson["time"], lesson["by"], lesson["task"]
    return *who, str(pictures or lesson["images"]), was, lesson["label"] or "several", state


def undo(
    ids: Annotated[list[str], Argument(metavar="ID...", help="The ids of open lessons, as `lessons` lists them.")],
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take lessons back, as if they had never been given.

    All other lessons stay. A lesson can be taken back while it is open: until `approve`, or for about a month.
    """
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
    replace: Annotated[
        bool, Option("--replace", help="If an older version has this name, move the name to the new one.")
    ] = False,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Make the lessons so far permanent, and keep this version under a name.

    The lessons are folded into the model, and `undo` can no longer take them back one by one.
    """
    result = edge_secl.approve(name, store, replace=replace)
    if as_json:
        print_json(result)
    else:
        say(f"Version {result['version']} is approved as {result['name']}. Lessons made permanent: {result['folded']}.")
