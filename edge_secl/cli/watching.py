"""`watch` and `history`."""

import shlex
import signal
import sys
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from edge_secl.cli.inspecting import settings_from, with_inspecting_options
from edge_secl.cli.options import BudgetOption, JsonOption, ModelOption, StoreOption
from edge_secl.cli.output import complain, plain, print_json, say
from edge_secl.cli.running import Provider, ProviderOption, ThreadsOption, log_to_standard_error
from edge_secl.cli.startup import importing
from edge_secl.cli.using import repaired
from edge_secl.errors import InputError
from edge_secl.settings import GOOD_PARTS_OPTION

if TYPE_CHECKING:
    from edge_secl.station.answers import Answer

# Typer's own message for a stray word would quote it, password and all.
CONTEXT = {"allow_extra_args": True}


@with_inspecting_options(after="source")
def watch(
    context: Context,
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            envvar="EDGE_SECL_SOURCE",
            help="A video, rtsp://..., http://... (MJPEG), /dev/video0, - for standard input, or a folder.",
        ),
    ],
    provider: ProviderOption = Provider.auto,
    threads: ThreadsOption = None,
    memory_budget: BudgetOption = None,
    store: StoreOption = None,
    model: ModelOption = None,
    as_json: JsonOption = False,
    **options: Any,
) -> None:
    """Judge what a camera or a video shows, and send the answers to a PLC, an MQTT broker or a file.

    It runs until the video ends or you press Ctrl-C. What you learn or teach meanwhile is used at once.
    """
    if context.args:
        raise InputError("`watch` takes one source. Quote a name with spaces, and put --mqtt before a broker's URL.")
    with importing():
        from edge_secl.station.watching import Watch

    settings = settings_from(options, provider=provider.value, threads=threads, memory_budget=memory_budget)
    log_to_standard_error()
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)  # systemd's stop ends it as Ctrl-C does
    context.call_on_close(lambda: signal.signal(signal.SIGTERM, earlier))
    answers = Watch(source, repaired(store, model), settings)
    loop = answers.loop

    def stop(number: int, _: object) -> None:
        """Stops once the current frame's answer has reached every output. A second signal stops at once."""
        loop.stopping = True
        signal.signal(number, signal.default_int_handler)

    signal.signal(signal.SIGTERM, stop)
    context.call_on_close(partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, stop)))
    with suppress(KeyboardInterrupt), answers:
        for answer in answers:
            if as_json:
                print_json(answer.as_json())
            else:
                print(plain(_line(answer, loop.source.live)), flush=True)
    if loop.by_part:
        passed, failed, total = loop.controls.counts
        verdicts = f", of which {passed} passed and {failed} failed" if passed or failed else ""
        print(f"Parts: {total}{verdicts}.", file=sys.stderr)
        if settings.save_parts and total and not verdicts:
            learn = f"edge-secl learn --task-dir {shlex.quote(str(settings.save_parts))} {GOOD_PARTS_OPTION}"
            print(plain(f"Their pictures are in {settings.save_parts}."), file=sys.stderr)
            print(plain(f"Next, delete any that are not good parts, and run: {learn}"), file=sys.stderr)
    else:
        print(f"Frames: {loop.frames} answered, {loop.skipped} skipped.", file=sys.stderr)


def history(
    file: Annotated[Path, Argument(metavar="FILE", help="The file that `watch` or `serve` was given as --history.")],
    since: Annotated[
        str | None,
        Option(metavar="TIME", help="The start, such as 2026-03-01T06:00. [default: when counts were last reset]"),
    ] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="The end. [default: now]")] = None,
    parts: Annotated[
        bool, Option("--parts", help="List each part instead of counting. Without --since, all that are recorded.")
    ] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Count the parts that passed and failed, in a file that --history recorded."""
    from edge_secl.station import records

    if as_csv and as_json:
        raise InputError("Both --csv and --json were given. Drop one.")
    if parts:
        rows = records.history(file, since, until)
        if as_csv:
            sys.stdout.writelines(records.history_csv(rows))
        else:
            for row in rows:
                print_json(row) if as_json else say(_part_line(row))
        return
    found = records.counts(file, since, until)
    if as_csv:
        sys.stdout.writelines(records.counts_csv(found))
    elif as_json:
        print_json(found)
    else:
        if found["since"] is not None:
            say(f"Since {datetime.fromtimestamp(found['since']):%Y-%m-%d %H:%M:%S}")
        for each in (found, *found["jobs"]):
            say(_counts_line(each))
    if not found["complete"]:
        complain("Warning", "The oldest parts of this period were deleted to save space. Raise --history-limit.")


def _part_line(row: dict[str, Any]) -> str:
    said = (row["job"], row["task"], row["label"], row["verdict"], row["reason"], row["error"])
    return f"{datetime.fromtimestamp(row['time']):%Y-%m-%d %H:%M:%S}  " + ", ".join(filter(None, said))


def _counts_line(found: dict[str, Any]) -> str:
    line = "{job}: {total}, of which {passed} passed and {failed} failed".format_map({"job": "All parts"} | found)
    reasons = ", ".join(f"{reason} {count}" for reason, count in found["reasons"].items())
    line += f" ({reasons})." if reasons else "."
    return line if found["yield"] is None else f"{line} Yield {found['yield']:.1%}."


def _line(answer: "Answer", live: bool) -> str:
    moment = f"{datetime.fromtimestamp(answer.time):%H:%M:%S}" if live else f"{answer.time:.2f} s"
    about = " ".join(filter(None, (answer.task, answer.region)))
    if answer.part:
        moment += f"  part {answer.part}"
    elif answer.trigger is not None:
        moment += f"  trigger {answer.trigger}"
    moment += "" if answer.frame is None else f"  frame {answer.frame}"
    if answer.part and not (answer.task or answer.error):
        return f"{moment}  found at {answer.box}"
    if answer.error:
        return f"{moment}  {about}: cannot judge {answer.path} (fail). {answer.error}"
    headline, notes = answer.headline(), ", ".join(answer.details() + answer.why())
    return f"{moment}  {about}: " + (f"{headline} ({notes})" if headline and notes else headline or notes)
