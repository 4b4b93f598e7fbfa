"""`watch`."""

import signal
import sys
from contextlib import closing, suppress
from dataclasses import fields, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from edge_secl.cli.options import BudgetOption, JsonOption, ModelOption, StoreOption
from edge_secl.cli.output import plain, print_json
from edge_secl.cli.running import Provider, ProviderOption, ThreadsOption, log_to_standard_error
from edge_secl.cli.startup import importing
from edge_secl.cli.using import repaired
from edge_secl.core.names import normal_name
from edge_secl.errors import InputError
from edge_secl.station.settings import WatchSettings

if TYPE_CHECKING:
    from edge_secl.station.answers import Answer

# Typer's own message for a stray word would quote it, password and all.
CONTEXT = {"allow_extra_args": True}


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
    task: Annotated[
        list[str] | None, Option(metavar="NAME", help="A task; repeat for more. Without it, the model picks one.")
    ] = None,
    region: Annotated[
        list[str] | None, Option(metavar="NAME=X,Y,W,H", help="A part of the frame, in pixels; repeat for more.")
    ] = None,
    fps: Annotated[float | None, Option(metavar="F", help="Answer at most this many frames a second.")] = None,
    on_change: Annotated[bool, Option("--on-change", help="Report the first state, and then only changes.")] = False,
    hold: Annotated[int, Option(metavar="N", help="Report a state once this many frames agree.")] = WatchSettings.hold,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Add a row for each answer.")] = None,
    mqtt: Annotated[
        str | None,
        Option(metavar="URL", envvar="EDGE_SECL_MQTT", help="mqtt://[USER:PASSWORD@]HOST[:PORT], or mqtts for TLS."),
    ] = None,
    mqtt_ca: Annotated[Path | None, Option(metavar="FILE", help="The broker's CA. [default: the system's]")] = None,
    device_name: Annotated[
        str | None, Option(metavar="NAME", help="In topics; one for each `watch`. [default: the host's name]")
    ] = None,
    no_discovery: Annotated[bool, Option("--no-discovery", help="Announce no sensors to Home Assistant.")] = False,
    keep: Annotated[Path | None, Option(metavar="DIR", help="Save unknown, failed and doubtful frames.")] = None,
    keep_limit: Annotated[str, Option(metavar="SIZE", help="Past it, the oldest go.")] = str(WatchSettings.keep_limit),
    keep_every: Annotated[
        float, Option(metavar="SECONDS", help="Between pictures of one kind. A folder's failed files are all kept.")
    ] = WatchSettings.keep_every,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="After this long a silent camera is offline, and an answer late.")
    ] = WatchSettings.timeout,
    provider: ProviderOption = Provider.auto,
    threads: ThreadsOption = None,
    memory_budget: BudgetOption = None,
    store: StoreOption = None,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer a camera's frames, and tell a file or an MQTT broker. Takes up each new version as it is learned."""
    if context.args:
        raise InputError("`watch` takes one source. Quote a name with spaces, and put --mqtt before a broker's URL.")
    with importing():
        from edge_secl.station.loop import Loop

    given = {field.name: context.params[field.name] for field in fields(WatchSettings) if field.name in context.params}
    given |= {"tasks": task or (), "regions": _named(region or []), "provider": provider.value}
    settings = WatchSettings(**given, discovery=not no_discovery)
    log_to_standard_error()
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)  # systemd's stop ends it as Ctrl-C does
    context.call_on_close(lambda: signal.signal(signal.SIGTERM, earlier))
    loop = Loop(source, repaired(store, model), settings)

    def stop(number: int, _: object) -> None:
        """The frame in hand reaches every output first. A second signal does not wait."""
        loop.stopping = True
        signal.signal(number, signal.default_int_handler)

    signal.signal(signal.SIGTERM, stop)
    context.call_on_close(partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, stop)))
    with suppress(KeyboardInterrupt), closing(loop.run()) as answers:
        for answer in answers:
            if as_json:
                print_json(answer.as_json())
            else:
                print(plain(_line(answer, loop.source.live)), flush=True)
    print(f"Frames: {loop.frames} answered, {loop.skipped} skipped.", file=sys.stderr)


def _named(regions: list[str]) -> dict[str, str]:
    boxes: dict[str, str] = {}
    for text in regions:
        name, _, box = text.rpartition("=")
        if not (name := normal_name(name)):
            raise InputError(f"The region {text!r} has no name. Write NAME=X,Y,W,H, such as left=40,90,120,240.")
        if name in boxes:
            raise InputError(f"Two regions are called {name!r}. Give each its own name.")
        boxes[name] = box
    return boxes


def _line(answer: "Answer", live: bool) -> str:
    moment = f"{datetime.fromtimestamp(answer.time):%H:%M:%S}" if live else f"{answer.time:.2f} s"
    about = " ".join(filter(None, (answer.task, answer.region)))
    if answer.error:
        return f"{moment}  frame {answer.frame}  {about}: cannot judge {answer.path} (fail). {answer.error}"
    label = replace(answer, verdict=None).headline()
    notes = ", ".join(filter(None, (*answer.details(), answer.verdict, *answer.why())))
    return f"{moment}  frame {answer.frame}  {about}: " + (f"{label} ({notes})" if label else notes)
