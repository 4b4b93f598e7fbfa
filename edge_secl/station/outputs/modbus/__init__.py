"""The station as a Modbus TCP server, for a PLC. docs/reference/modbus.md has the map."""

from edge_secl.errors import InputError
from edge_secl.station.controls import Controls
from edge_secl.station.outputs.modbus.access import access_of
from edge_secl.station.outputs.modbus.gate import LONGEST_SECONDS, Gate
from edge_secl.station.outputs.modbus.registers import Registers
from edge_secl.station.outputs.output import Output
from edge_secl.station.settings import WatchSettings
from edge_secl.station.sources.source import Source


def output(settings: WatchSettings, source: Source, controls: Controls) -> Output | None:
    if settings.modbus is None:
        if settings.modbus_allow or settings.reject_delay is not None:
            flag = "--modbus-allow" if settings.modbus_allow else "--reject-delay"
            raise InputError(f"{flag} is for a PLC. Add --modbus HOST:PORT.")
        return None
    from edge_secl.station.outputs.modbus.server import Server  # pymodbus costs the other commands time and memory

    finds = any(job.find for job in controls.jobs)
    gate = None if settings.reject_delay is None else _gate(settings.reject_delay, settings.reject_length)
    if gate and not finds:
        raise InputError("--reject-delay times a signal for the parts that are found. Add --find.")
    if gate and not source.live:
        raise InputError("--reject-delay needs a camera's own pace. Play the recording with serve --camera.")
    registers = Registers(controls, gate, files=source.triggered)
    return Server(access_of(settings.modbus, settings.modbus_allow), registers)


def _gate(delay: float, length: float) -> Gate:
    for flag, seconds in (("--reject-delay", delay), ("--reject-length", length)):
        if not 0 < seconds <= LONGEST_SECONDS:
            raise InputError(f"{flag} is {seconds:g}. Give seconds, above 0 and up to {LONGEST_SECONDS}, such as 0.25.")
    return Gate(delay, length)
