"""`demo`."""

import io
import sys
import tempfile
from bisect import bisect
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from edge_secl.cli.learning import TrunkOption, print_learned
from edge_secl.cli.options import JsonOption
from edge_secl.cli.output import print_json, print_table, progress_bars, say
from edge_secl.core.text import percent
from edge_secl.errors import InputError

if TYPE_CHECKING:
    from edge_secl.api.demo import Demo

SHADES, SHADE_FROM = ("..", "++", "##"), (1.0, 1.25)  # of a heat map's cell, by its score


def demo(
    folder: Annotated[Path | None, Option("--keep", metavar="DIR", help="Keep the images and the store here.")] = None,
    trunk: TrunkOption = None,
    images: Annotated[int, Option(min=4, help="Training images a class.")] = 40,
    as_json: JsonOption = False,
) -> None:
    """Show it at work on synthetic parts: learn, correct, find a flaw, count, forget nothing."""
    from edge_secl.api.demo import Demo

    place = nullcontext(folder) if folder else tempfile.TemporaryDirectory(prefix="edge-secl-demo-")
    with place as scratch, redirect_stdout(io.StringIO() if as_json else sys.stdout):
        shown = _tell(Demo(Path(scratch), trunk, images), kept=folder is not None)
    if as_json:
        print_json(shown)
    raise Exit(0 if shown["first_unchanged"] else 1)


def _tell(story: "Demo", kept: bool) -> dict[str, Any]:
    from edge_secl.api.demo import LESSON_IMAGES, NEW_LAMP
    from edge_secl.data.images.synthetic import TASKS

    say("1. Tasks are learned in turn, and each one's photos are then deleted.\n")
    for task in TASKS:
        with progress_bars() as progress:
            learned = story.learn_classes(task, progress)
        print_learned(learned)
        say()

    before, after = story.correct()
    was, now = ("unknown" if answer.unknown else answer.label for answer in (before, after))
    say(f"2. A correction. A {NEW_LAMP} lamp is called {was}.")
    say(f"   After a lesson of {LESSON_IMAGES} others, it is called {now}.\n")

    say("3. A flaw, from good parts alone.\n")
    with progress_bars() as progress:
        inspection = story.inspect(progress)
    print_learned(inspection.learned)
    say()
    for name, answer in (("good", inspection.good), ("cracked", inspection.cracked)):
        say(f"   A {name} plate scores {answer['score']:.2f}: {answer['verdict']}.")
    say("   Its heat map, in which + and # are above the pass mark" + (f" ({inspection.picture}):" if kept else ":"))
    for row in inspection.cracked["heatmap"]["scores"]:
        say("   " + "".join(SHADES[bisect(SHADE_FROM, score)] for score in row))

    say("\n4. A count, from a few pictures with boxes.\n")
    counts = _count(story, kept)

    say("\n5. Nothing is forgotten. Accuracy on test images:\n")
    rows = ((name, *map(percent, row)) for name, row in zip(story.tasks, story.accuracy, strict=True))
    print_table(("After learning", *story.tasks), rows)
    unchanged = story.first_is_unchanged()
    state = "are unchanged, bit for bit" if unchanged else "have changed"
    say(f"\nAfter all of this, the probabilities for {story.tasks[0]} {state}.")
    say("Next, on photos of your own: edge-secl learn --task-dir DIR")
    return {
        "tasks": story.tasks,
        "accuracy": story.accuracy,
        "correction": {"before": before.label, "after": after.label},
        "defect_scores": {"good": inspection.good["score"], "cracked": inspection.cracked["score"]},
        "counts": counts,
        "first_unchanged": unchanged,
    }


def _count(story: "Demo", kept: bool) -> dict[str, Any] | None:
    try:
        with progress_bars() as progress:
            count = story.count(progress)
    except InputError as error:  # it needs torch and a ResNet, and the other steps do not
        say(f"   Left out. {error}")
        return None
    print_learned(count.learned)
    say()
    for name, answer in count.answers.items():
        say(f"   A {name} tray: {answer.headline()} ({', '.join(answer.details() + answer.why())}).")
    if kept:
        say(f"   Its boxes are drawn in {count.picture}.")
    return {name: vars(answer)["counts"] for name, answer in count.answers.items()}
