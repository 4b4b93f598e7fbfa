"""`demo` and `samples`."""

import io
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Abort, Argument, Exit, Option, confirm

from edge_secl.cli.options import JsonOption
from edge_secl.cli.output import print_json, print_pictures, print_table, progress_bars, say
from edge_secl.errors import InputError

if TYPE_CHECKING:
    from edge_secl.api.demo import Demo
    from edge_secl.learning.results import Learned

USUAL_PORT = 8000


def samples(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new or empty folder.")], as_json: JsonOption = False
) -> None:
    """Write sample pictures and belt clips into a folder, to try the other commands on."""
    from edge_secl.samples import CONTENTS, write_samples

    write_samples(folder)
    if as_json:
        return print_json({"path": str(folder), "contents": CONTENTS})
    say(f"Wrote to {folder}:")
    for name, what in CONTENTS.items():
        say(f"  {name:15}{what}")
    say("Next: " + shlex.join(["edge-secl", "learn", "--task-dir", str(folder / "flanges")]))


def demo(
    serve: Annotated[
        bool | None,
        Option("--serve/--no-serve", help="End by showing the belt live on a web page. [default: ask, on a terminal]"),
    ] = None,
    folder: Annotated[
        Path | None, Option("--keep", metavar="DIR", help="Keep the model and the pictures in this new folder.")
    ] = None,
    trunk: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="The pretrained network to build on, as for `learn`. [default: resnet18]"),
    ] = None,
    images: Annotated[int, Option(min=4, metavar="N", help="Pictures of each fastener to learn from.")] = 30,
    as_json: JsonOption = False,
) -> None:
    """See it at work on drawn parts: it sorts them, takes a correction, finds flaws and inspects a belt."""
    from edge_secl.api.demo import Demo

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the temporary folder is removed then too
    place = nullcontext(folder) if folder else tempfile.TemporaryDirectory(prefix="edge-secl-demo-")
    with place as scratch:
        with redirect_stdout(io.StringIO() if as_json else sys.stdout):
            say("Drawing some parts, and fetching a pretrained network if this is the first time ...\n")
            story = Demo(Path(scratch), trunk, images)
            if trunk is None:
                story.fetch_trunk()
            if story.untrained:
                say("The pretrained network (45 MB) could not be downloaded, so the demo uses an untrained one.")
                say("That will do for drawn parts. For real ones, see `edge-secl fetch-trunk --help`.\n")
            shown = _sort(story) | _inspect(story) | _watch_belt(story) | _count(story) | _remember(story)
            if folder:
                say(f"The model is in {story.store}, and the heat maps are in {folder}.")
            say("To take these steps yourself, begin with: edge-secl samples samples")
            say("To learn from photos of your own:         edge-secl learn --task-dir DIR")
        if as_json:
            print_json(shown)
        if serve or (serve is None and not as_json and _wants_page()):
            _serve(story, as_json)
    raise Exit(0 if shown["first_unchanged"] else 1)


def _took(learned: "Learned") -> str:
    return f"in {learned.seconds:.0f} s and {learned.peak_mib:.0f} MiB of memory"


def _sort(story: "Demo") -> dict[str, Any]:
    say("1. Sort parts")
    with progress_bars(logged=False) as progress:
        learned = story.sort(progress)
    say(f"   It learned bolts, nuts and washers from {sum(learned.images.values())} pictures, {_took(learned)}.")
    say(f"   Those pictures are now deleted. It gets {story.accuracy[0][0]:.0%} of new ones right.\n")

    say("2. Correct it")
    before, after, taught = story.correct()
    was, now = ("unknown" if answer.unknown else answer.label for answer in (before, after))
    say(f"   It has never seen a wing nut, and answers: {was}.")
    say(f"   After a lesson with {taught} other wing nuts, it answers: {now}.\n")
    return {"correction": {"before": before.label, "after": after.label}}


def _inspect(story: "Demo") -> dict[str, Any]:
    say("3. Find flaws that it has never seen")
    with progress_bars(logged=False) as progress:
        learned = story.learn_flanges(progress)
    say(f"   It learned from {learned.images['train']} good flanges and no bad one, {_took(learned)}.")
    found = {condition: story.inspect(condition) for condition in ("good", "cracked")}
    scores = {condition: vars(answer)["score"] for condition, (answer, _) in found.items()}
    print_pictures([picture for _, picture in found.values() if picture])
    for condition, (answer, _) in found.items():
        say(f"   A {condition} flange scores {scores[condition]:.2f}, where above 1 is a flaw: {answer.verdict}.")
    return {"defect_scores": scores}


def _watch_belt(story: "Demo") -> dict[str, Any]:
    from edge_secl.api.demo import FLANGES
    from edge_secl.samples import BELT
    from edge_secl.station.watching import watch

    say("\n4. Inspect a moving belt")
    say("   It finds each flange in a video, and gives it one verdict.\n")
    with watch(story.folder / "belt.mp4", story.store, tasks=[FLANGES], find="motion") as answers:
        parts = list(answers)
    passed, failed, total = answers.controls.counts
    rows = ((x.part, drawn, str(x.verdict).upper(), *x.why()) for x, drawn in zip(parts, BELT, strict=False))
    print_table(("Part", "Drawn as", "Verdict", "Reason"), rows, left=4, indent=3)
    say(f"\n   Of {total} parts, {passed} passed and {failed} failed.\n")
    return {"belt": {"total": total, "passed": passed, "failed": failed, "verdicts": [x.verdict for x in parts]}}


def _count(story: "Demo") -> dict[str, Any]:
    from edge_secl.device.builds import torch_build

    say("5. Count objects")
    if story.untrained:
        say("   This step needs the pretrained network.\n")
        return {"counts": None}
    if not torch_build():
        say("   This step needs torch, which is a large download. `make install` or `pip install torch` adds it.\n")
        return {"counts": None}
    try:
        with progress_bars(logged=False) as progress:
            learned = story.learn_trays(progress)
    except InputError as error:  # the other steps work with any --trunk, and this one only with a ResNet
        say(f"   This step is left out. {error}\n")
        return {"counts": None}
    say(f"   It learned from {learned.images['train']} trays with a box around each part, {_took(learned)}.")
    answers = {tray: story.count(tray) for tray in ("full", "short")}
    for name, answer in zip(("A full tray", "A tray that lacks a nut"), answers.values(), strict=True):
        say(f"   {name} has {', '.join(answer.details())}: {answer.verdict}.")
    say()
    return {"counts": {tray: vars(answer)["counts"] for tray, answer in answers.items()}}


def _remember(story: "Demo") -> dict[str, Any]:
    unchanged = story.first_is_unchanged()
    say("6. Forget nothing")
    state = "are exactly what they were before" if unchanged else "have changed, which is a fault, since"
    say(f"   Its answers for bolts, nuts and washers {state} it learned the other tasks.\n")
    return {"tasks": story.tasks, "accuracy": story.accuracy, "first_unchanged": unchanged}


def _wants_page() -> bool:
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        say("To watch the belt live in a browser:      edge-secl demo --serve")
        return False
    try:
        return confirm("\nWatch the belt live in your browser, with verdicts and counts?", default=True)
    except Abort:
        return False


def _serve(story: "Demo", as_json: bool) -> None:
    """Run `serve` until Ctrl-C. It gets a process of its own, since its memory budget counts all that one holds."""
    from edge_secl.api.demo import FLANGES

    words = ["serve", "--teach", "--camera", str(story.folder / "belt.mp4"), "--find", "motion", "--task", FLANGES]
    words += ["--store", str(story.store), "--port", str(_free_port()), "--trunk", story.trunk]
    if not as_json:
        say("\nOpen the address below in a browser on this machine. Ctrl-C ends the demo.")
    with subprocess.Popen([sys.executable, "-m", "edge_secl", *words, *["--json"] * as_json]) as server:
        try:
            raise Exit(server.wait())
        except KeyboardInterrupt:
            server.terminate()


def _free_port() -> int:
    """The usual port, or else 0, which lets the system pick one."""
    with suppress(OSError), socket.create_server(("127.0.0.1", USUAL_PORT)):
        return USUAL_PORT
    return 0
