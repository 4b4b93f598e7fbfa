"""The options that `watch` and `serve --camera` share."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from edge_secl.cli.options import section
from edge_secl.core.names import normal_name
from edge_secl.errors import InputError
from edge_secl.station.settings import WatchSettings

Command = Callable[..., None]


Judging = section("What to judge")
Saving = section("What to save")
Mqtt = section("MQTT")
Plc = section("A PLC, over Modbus TCP")


def _options(
    task: Annotated[
        list[str] | None,
        Judging(metavar="NAME", help="A task to ask; repeat it for more. [default: the one that a frame is most like]"),
    ] = None,
    region: Annotated[
        list[str] | None,
        Judging(metavar="NAME=X,Y,W,H", help="Judge this part of the frame, in pixels; repeat it for more."),
    ] = None,
    find: Annotated[
        str | None,
        Judging(metavar="motion|TASK", help="Give one verdict a part. Find parts by motion, or by a task of objects."),
    ] = None,
    trigger: Annotated[
        bool, Judging("--trigger", help="Judge a frame only when asked to, over HTTP, MQTT or Modbus.")
    ] = False,
    config: Annotated[
        Path | None, Judging(metavar="FILE", help="A TOML file of jobs. A job is the tasks and regions of one product.")
    ] = None,
    fps: Annotated[float | None, Judging(metavar="F", help="Answer at most this many frames a second.")] = None,
    on_change: Annotated[bool, Judging("--on-change", help="Report the first answer, and then only changes.")] = False,
    hold: Annotated[
        int, Judging(metavar="N", help="Report an answer only once this many frames in a row agree.")
    ] = WatchSettings.hold,
    timeout: Annotated[
        float,
        Judging(metavar="SECONDS", help="After this long, a silent camera counts as offline and an answer as late."),
    ] = WatchSettings.timeout,
    save_parts: Annotated[
        Path | None, Saving(metavar="DIR", help="Save a picture of each part that --find finds, to learn from.")
    ] = None,
    csv: Annotated[Path | None, Saving(metavar="FILE", help="Add a row to this file for each answer.")] = None,
    history: Annotated[
        Path | None, Saving(metavar="FILE", help="Record each part in this SQLite file, for `edge-secl history`.")
    ] = None,
    history_limit: Annotated[
        str, Saving(metavar="SIZE", help="When the history is this large, its oldest parts are deleted.")
    ] = str(WatchSettings.history_limit),
    keep: Annotated[Path | None, Saving(metavar="DIR", help="Save unknown, failed and doubtful frames.")] = None,
    keep_limit: Annotated[
        str, Saving(metavar="SIZE", help="When --keep holds this much, its oldest pictures are deleted.")
    ] = str(WatchSettings.keep_limit),
    keep_every: Annotated[
        float,
        Saving(
            metavar="SECONDS",
            help="The least time between two kept frames with the same answer. Failed parts and files are all kept.",
        ),
    ] = WatchSettings.keep_every,
    mqtt: Annotated[
        str | None,
        Mqtt(
            metavar="URL",
            envvar="EDGE_SECL_MQTT",
            help="Publish answers to this broker: mqtt://[USER:PASSWORD@]HOST[:PORT], or mqtts://... for TLS.",
        ),
    ] = None,
    mqtt_ca: Annotated[
        Path | None, Mqtt(metavar="FILE", help="The CA certificate to check the broker by. [default: the system's]")
    ] = None,
    device_name: Annotated[
        str | None, Mqtt(metavar="NAME", help="This camera's name in topics; give each its own. [default: host name]")
    ] = None,
    no_discovery: Annotated[bool, Mqtt("--no-discovery", help="Announce no sensors to Home Assistant.")] = False,
    modbus: Annotated[str | None, Plc(metavar="HOST:PORT", help="Listen here for a PLC to read the verdicts.")] = None,
    modbus_allow: Annotated[
        list[str] | None, Plc(metavar="ADDRESS", help="A client that may connect; repeat it for more.")
    ] = None,
    reject_delay: Annotated[
        float | None, Plc(metavar="SECONDS", help="Raise the reject signal this long after a failed part was seen.")
    ] = None,
    reject_length: Annotated[
        float, Plc(metavar="SECONDS", help="How long the reject signal stays on.")
    ] = WatchSettings.reject_length,
) -> None:
    """Never called: `with_inspecting_options` copies its parameters."""


OPTIONS = inspect.signature(_options).parameters


def with_inspecting_options(after: str) -> Callable[[Command], Command]:
    """Adds the shared options to a command, `after` that parameter. They arrive in its `**options`."""

    def add(command: Command) -> Command:
        own = inspect.signature(command)
        named = [each for each in own.parameters.values() if each.kind is not each.VAR_KEYWORD]
        place = [each.name for each in named].index(after) + 1
        vars(command)["__signature__"] = own.replace(parameters=[*named[:place], *OPTIONS.values(), *named[place:]])
        return command

    return add


def given_flags(options: Mapping[str, Any]) -> list[str]:
    """The flags of the options that are not at their defaults."""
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
