"""Results to standard output, all else to standard error. Users' names are printed as text, never as markup."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from edge_secl.core.progress import Progress
from edge_secl.core.text import LISTED, Table, Text

if TYPE_CHECKING:
    from PIL import Image


STEPS = {"Running the trunk": "Studying the images", "Cross-validating": "Testing itself"}  # in a newcomer's words


def plain(text: object) -> str:
    """Control characters in a file's name would act on the terminal."""
    return re.sub("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], str(text))


def say(text: str = "") -> None:
    print(plain(text), flush=True)


def complain(kind: str, text: str) -> None:
    print(f"{kind}: {plain(text)}", file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_caveats(warnings: Iterable[str], skipped: Mapping[str, str], all_skipped: bool = False) -> None:
    most = len(skipped) if all_skipped else LISTED
    for path, reason in list(skipped.items())[:most]:
        complain("Skipped", f"{path}: {reason}")
    if len(skipped) > most:
        complain("Skipped", f"{len(skipped) - most} more files; --json lists them all.")
    for warning in warnings:
        complain("Warning", warning)


def report(result: dict[str, Any], as_json: bool, in_words: Callable[[dict[str, Any]], None]) -> None:
    """The result of a command that reads images, and then what it skipped or warns of."""
    (print_json if as_json else in_words)(result)
    print_caveats(result["warnings"], result["skip_reasons"])


def show(text: Text) -> None:
    for part in text:
        if isinstance(part, Table):
            print_table(*part)
        else:
            say(part)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1, indent: int = 0) -> None:
    """The first `left` columns are text, and the others numbers."""
    from rich import box, padding, table, text
    from rich.console import Console

    shown = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i, title in enumerate(header):
        shown.add_column(text.Text(plain(title)), justify="left" if i < left else "right", overflow="fold")
    for row in rows:
        shown.add_row(*(text.Text(plain(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 1000).print(padding.Padding.indent(shown, indent))


def print_pictures(pictures: Sequence["Image.Image"], side: int = 36) -> None:
    """Small and side by side, if the terminal has the colours for it. A character shows two pixels."""
    from rich.console import Console

    console = Console(highlight=False)
    if console.color_system not in ("256", "truecolor") or console.no_color:
        return
    small = [picture.convert("RGB").resize((side, side)) for picture in pictures]

    def cell(picture: "Image.Image", x: int, y: int) -> str:
        upper, lower = (picture.crop((x, row, x + 1, row + 1)).tobytes().hex() for row in (y, y + 1))
        return f"[#{upper} on #{lower}]▀[/]"

    for y in range(0, side, 2):
        console.print("".join("   " + "".join(cell(x, at, y) for at in range(side)) for x in small), no_wrap=True)


@contextmanager
def progress_bars(logged: bool = True) -> Iterator[Progress]:
    """On a terminal, a bar with the time left. Elsewhere a line as each step begins, if the steps are `logged`."""
    bars: dict[str, Any] = {}
    if not sys.stderr.isatty():

        def log(doing: str, done: int, total: int) -> None:
            if logged and doing not in bars:
                bars[doing] = print(f"{STEPS.get(doing, doing)} ...", file=sys.stderr, flush=True)

        yield log
        return

    from rich import progress as rich
    from rich.console import Console

    columns = (rich.TextColumn("{task.description}"), rich.BarColumn(), rich.TaskProgressColumn())
    with rich.Progress(*columns, rich.TimeRemainingColumn(), console=Console(stderr=True), transient=True) as display:

        def show(doing: str, done: int, total: int) -> None:
            if doing not in bars:
                bars[doing] = display.add_task(STEPS.get(doing, doing))
            display.update(bars[doing], completed=done, total=total)

        yield show
