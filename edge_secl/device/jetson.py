"""What a Jetson says of itself in sysfs: its name, its JetPack, its heat and its power draw."""

import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

from edge_secl.core.progress import Progress

ROOT = Path("/")
PAUSE_AT, RESUME_AT = 90.0, 82.0  # °C; Orin throttles at 99
LONGEST_PAUSE = 600  # seconds; a board that something else keeps hot must still make progress
CHECK_SECONDS = 2.0
_JETPACKS = {32: "4", 34: "5", 35: "5", 36: "6", 38: "7", 39: "7"}


def _read(path: Path) -> str:
    """Empty when it fails. Some thermal zones answer EAGAIN, on which `Path.read_text` raises TypeError."""
    with suppress(OSError):
        handle = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(handle, 4096).decode(errors="replace").strip("\0 \n")
        finally:
            os.close(handle)
    return ""


def board(root: Path = ROOT) -> str | None:
    return _read(root / "sys/firmware/devicetree/base/model") or None


def jetpack(root: Path = ROOT) -> str | None:
    found = re.match(r"# R(\d+) \(release\), REVISION: ([\d.]+)", _read(root / "etc/nv_tegra_release"))
    return found and f"JetPack {_JETPACKS.get(int(found[1]), 'unknown')} (L4T {found[1]}.{found[2]})"


def temperature(root: Path = ROOT) -> float | None:
    """The hottest of the processor's zones, in °C. Others, such as the power chip's, report a constant."""
    readings = []
    for zone in root.glob("sys/class/thermal/thermal_zone*"):
        if re.match("cpu|gpu|soc|tj|cv", _read(zone / "type").lower()):
            with suppress(ValueError):
                readings.append(int(_read(zone / "temp")) / 1000)
    return max((degrees for degrees in readings if degrees > -100), default=None)  # a zone that is off reads -256


def power(root: Path = ROOT) -> float | None:
    """The board's draw in watts."""
    rails = {}
    for monitor in root.glob("sys/bus/i2c/devices/*/hwmon/hwmon*"):
        if _read(monitor / "name") == "ina238":  # on Thor it has the total, and the INA3221 only some rails
            with suppress(ValueError):
                rails["VIN"] = int(_read(monitor / "power1_input")) / 1e6
        for label in monitor.glob("in[1-6]_label") if _read(monitor / "name") == "ina3221" else ():
            with suppress(ValueError):
                millivolts, milliamps = (
                    int(_read(monitor / f"{kind}{label.name[2]}_input")) for kind in ("in", "curr")
                )
                rails[_read(label)] = millivolts * milliamps / 1e6
    rails.pop("NC", None)
    rails.pop("VDDQ_VDD2_1V8AO", None)  # AGX Orin's memory, which its VIN_SYS_5V0 includes
    return rails.get("VDD_IN", rails.get("VIN", sum(rails.values()))) if rails else None  # either is the total


class Thermostat:
    def __init__(self, root: Path = ROOT) -> None:
        self._root, self._due = root, 0.0

    def pausing(self, progress: Progress) -> Progress:
        """`progress`, changed so that it pauses the work that calls it while the board is too hot."""

        def report(doing: str, done: int, total: int) -> None:
            progress(doing, done, total)
            if time.monotonic() >= self._due:
                self._due = time.monotonic() + CHECK_SECONDS
                if (temperature(self._root) or 0) >= PAUSE_AT and not doing.startswith("Paused"):
                    self._cool_down(progress)

        return report

    def _cool_down(self, progress: Progress) -> None:
        doing, deadline = f"Paused until the board cools to {RESUME_AT:.0f} °C", time.monotonic() + LONGEST_PAUSE
        while (hot := (temperature(self._root) or 0) > RESUME_AT) and time.monotonic() < deadline:
            progress(doing, 0, 1)
            time.sleep(CHECK_SECONDS)
        progress(doing, 1, 1)
        self._due = time.monotonic() + (LONGEST_PAUSE if hot else CHECK_SECONDS)


class EnergyMeter:
    """The whole board's energy while it is entered; `joules` stays None where no rail can be read."""

    def __init__(self, root: Path = ROOT) -> None:
        self.joules: float | None = None
        self._root, self._stopped = root, threading.Event()
        self._thread = threading.Thread(target=self._integrate, daemon=True)

    def __enter__(self) -> "EnergyMeter":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    def _integrate(self) -> None:
        last, stopped = time.monotonic(), power(self._root) is None
        while not stopped:
            stopped = self._stopped.wait(0.25)
            now = time.monotonic()
            self.joules, last = (self.joules or 0.0) + (power(self._root) or 0.0) * (now - last), now
