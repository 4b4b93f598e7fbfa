"""`teach`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from edge_secl.cli.options import BudgetOption, JsonOption, RegionOption, StoreOption, VideosOption
from edge_secl.cli.output import LISTED, report, say
from edge_secl.cli.startup import importing


def teach(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Images, videos, or folders of them.")],
    task: Annotated[str, Option(metavar="NAME", help="The task.")],
    label: Annotated[str, Option(metavar="CLASS", help="What all these images show.")],
    new: Annotated[bool, Option("--new", help="Permit a new class or task.")] = False,
    region: RegionOption = None,
    videos: VideosOption = False,
    trunk: Annotated[str | None, Option(metavar="NAME|PATH", help="For a new task, as in learn.")] = None,
    size: Annotated[str | None, Option(metavar="N|WxH", help="For a new task, as in learn.")] = None,
    store: StoreOption = None,
    memory_budget: BudgetOption = None,
    as_json: JsonOption = False,
) -> None:
    """Correct an answer, or add a class or a task, from one image or many. `rollback` undoes it."""
    with importing():
        from edge_secl.api.teaching import Teacher

    teacher = Teacher(store, trunk=trunk, size=size, memory_budget=memory_budget)
    result = teacher.teach(paths, task, label, new, region=region, videos=videos)
    report(asdict(result), as_json, _print_taught)


def _print_taught(result: dict[str, Any]) -> None:
    count, wrong = len(result["images"]), [image for image in result["images"] if not image["right"]]
    for image in result["images"] if count <= LISTED else wrong[:LISTED]:
        say(f"{image['path']}: {'now' if image['right'] else 'still'} {image['answer']}")
    task = f"the new task {result['task']}" if result["new_task"] else result["task"]
    label = f"the new class {result['label']}" if result["new_class"] and not result["new_task"] else result["label"]
    images = "1 image" if count == 1 else f"{count} images"
    say(f"Taught {task} {images} of {label}; {result['right']} of {count} now right.")
    say(f"The store is at version {result['version']}.")
    if wrong:
        say("If the label is right, teach those again, or add other pictures like them.")
