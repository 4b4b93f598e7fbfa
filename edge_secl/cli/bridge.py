"""`bridge`."""

import signal
import threading
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from edge_secl.cli.options import ModelOption, StoreOption
from edge_secl.cli.output import plain, print_json
from edge_secl.cli.running import log_to_standard_error
from edge_secl.cli.using import repaired
from edge_secl.errors import InputError
from edge_secl.station.settings import Teaching


class Line(str, Enum):
    ON = "on"
    OFF = "off"


def _is_on(line: Line | None) -> bool | None:
    return None if line is None else line is Line.ON


def bridge(
    port: Annotated[str, Option(metavar="URL", help="/dev/ttyACM0, socket://HOST:PORT or rfc2217://HOST:PORT.")],
    task: Annotated[str | None, Option(metavar="NAME", help="The task to ask when the board names none.")] = None,
    baud: Annotated[int, Option(min=300, help="The line's speed, in bits a second.")] = 115200,
    dtr: Annotated[
        Line | None, Option(case_sensitive=False, help="Set the DTR line as the port opens. An ESP32-CAM-MB needs off.")
    ] = None,
    rts: Annotated[Line | None, Option(case_sensitive=False, help="Set the RTS line as the port opens.")] = None,
    wait: Annotated[bool, Option("--wait", help="Wait for a port that is not there yet.")] = False,
    store: StoreOption = None,
    model: ModelOption = None,
    captures: Annotated[
        Path | None, Option(metavar="DIR", help="Let the board save labelled images here, and start learning.")
    ] = None,
    capture_limit: Annotated[str, Option(metavar="SIZE", help="The most that the capture folder holds.")] = "256MiB",
    memory_budget: Annotated[
        str | None, Option(metavar="SIZE", help="The most memory to learn in. [default: 70% of what is free]")
    ] = None,
    trunk: Annotated[
        str | None, Option(metavar="NAME|FILE", help="The pretrained network, as for `learn`, if the store is new.")
    ] = None,
    verbose: Annotated[bool, Option("--verbose", help="Print a line for each request.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each request.")] = False,
) -> None:
    """Answer a microcontroller over a serial line, until you press Ctrl-C.

    To try it with no board: python -m firmware_bridge --help
    """
    from edge_secl.device.memory import parse_size
    from edge_secl.station.serial.device import open_device
    from firmware_bridge.host import Host
    from firmware_bridge.port import PortError, serve

    if captures and model:
        raise InputError("A lone model.onnx cannot learn. Give --captures a --store instead of --model.")
    teaching = Teaching(trunk, memory_budget=None if memory_budget is None else parse_size(memory_budget))

    def report(outcome: dict[str, Any]) -> None:
        if as_json:
            print_json(outcome)
        elif verbose:
            print(plain(", ".join(f"{key} {value}" for key, value in outcome.items())), flush=True)

    log_to_standard_error()
    stop = threading.Event()
    with open_device(repaired(store, model), task, captures, parse_size(capture_limit), teaching) as device:
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, lambda *_: stop.set())
        try:
            serve(Host(device, report), port, baud, stop, wait, dtr=_is_on(dtr), rts=_is_on(rts))
        except PortError as error:
            raise InputError(str(error)) from error
