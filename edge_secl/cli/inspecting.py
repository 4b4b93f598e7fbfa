"""The options that `watch` and `serve --camera` share."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from edge_secl.core.names import normal_name
from edge_secl.errors import InputError
from edge_secl.station.settings import WatchSettings

Command = Callable[..., None]


def _options(
    task: Annotated[
        list[str] | None, Option(metavar="NAME", help="A task; repeat for more. Without it, the model picks one.")
    ] = None,
    region: Annotated[
        list[str] | None, Option(metavar="NAME=X,Y,W,H", help="A part of the frame, in pixels; repeat for more.")
    ] = None,
    find: Annotated[
        str | None, Option(metavar="motion|TASK", help="Judge each part once. Find it by motion, or an objects task.")
    ] = None,
    save_parts: Annotated[Path | None, Option(metavar="DIR", help="Save a picture of each found part.")] = None,
    trigger: Annotated[bool, Option("--trigger", help="Answer only triggers: by HTTP, MQTT or Modbus.")] = False,
    config: Annotated[Path | None, Option(metavar="FILE", help="A TOML file with a job for each product.")] = None,
    fps: Annotated[float | None, Option(metavar="F", help="Answer at most this many frames a second.")] = None,
    on_change: Annotated[bool, Option("--on-change", help="Report the first state, and then only changes.")] = False,
    hold: Annotated[int, Option(metavar="N", help="Report a state once this many frames agree.")] = WatchSettings.hold,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Add a row for each answer.")] = None,
    history: Annotated[Path | None, Option(metavar="FILE", help="Record each part and the counts, in SQLite.")] = None,
    history_limit: Annotated[str, Option(metavar="SIZE", help="Past it, the oldest go.")] = str(
        WatchSettings.history_limit
    ),
    mqtt: Annotated[
        str | None,
        Option(metavar="URL", envvar="EDGE_SECL_MQTT", help="mqtt://[USER:PASSWORD@]HOST[:PORT], or mqtts for TLS."),
    ] = None,
    mqtt_ca: Annotated[Path | None, Option(metavar="FILE", help="The broker's CA. [default: the system's]")] = None,
    device_name: Annotated[
        str | None, Option(metavar="NAME", help="In topics; one for each station. [default: the host's name]")
    ] = None,
    no_discovery: Annotated[bool, Option("--no-discovery", help="Announce no sensors to Home Assistant.")] = False,
    modbus: Annotated[str | None, Option(metavar="HOST:PORT", help="Be a Modbus TCP server for a PLC.")] = None,
    modbus_allow: Annotated[
        list[str] | None, Option(metavar="ADDRESS", help="A client that may connect; repeat for more.")
    ] = None,
    reject_delay: Annotated[
        float | None, Option(metavar="SECONDS", help="From a failed part's frame to Modbus's reject signal.")
    ] = None,
    reject_length: Annotated[float, Option(metavar="SECONDS", help="Of that signal.")] = WatchSettings.reject_length,
    keep: Annotated[Path | None, Option(metavar="DIR", help="Save unknown, failed and doubtful frames.")] = None,
    keep_limit: Annotated[str, Option(metavar="SIZE", help="Past it, the oldest go.")] = str(WatchSettings.keep_limit),
    keep_every: Annotated[
        float, Option(metavar="SECONDS", help="Between pictures of one kind. Failed parts and files are all kept.")
    ] = WatchSettings.keep_every,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="After this long a silent camera is offline, and an answer late.")
    ] = WatchSettings.timeout,
) -> None:
    """Its signature is the list."""


OPTIONS = inspect.signature(_options).parameters


def with_inspecting_options(after: str) -> Callable[[Command], Command]:
    """typer lists them after that parameter, and passes them to the command's `**options`."""

    def add(command: Command) -> Command:
        own = inspect.signature(command)
        named = [each for each in own.parameters.values() if each.kind is not each.VAR_KEYWORD]
        place = [each.name for each in named].index(after) + 1
        vars(command)["__signature__"] = own.replace(parameters=[*named[:place], *OPTIONS.values(), *named[place:]])
        return command

    return add


def given_flags(options: Mapping[str, Any]) -> list[str]:
    """Those that are not at their defaults."""
    return [
        f"--{name.replace('_', '-')}" for name, value in options.items() if value not in (OPTIONS[name].default, [])
    ]


def settings_from(options: Mapping[str, Any], **more: Any) -> WatchSettings:
    given = dict(options)
    given["tasks"], given["regions"] = given.pop("task") or (), _named(given.pop("region") or [])
    given["discovery"], given["modbus_allow"] = not given.pop("no_discovery"), given["modbus_allow"] or ()
    return WatchSettings(**given, **more)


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
