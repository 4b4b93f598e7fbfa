"""The serial bridge's figures: the emulated board against `predict`, a noisy line, bytes on the wire, and RAM.

python -m tools.benchmarks.bridge STREAM --store STORE
"""

import argparse
import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from firmware_bridge.__main__ import FORMATS, read_image
from firmware_bridge.cable import cable
from firmware_bridge.messages import CERTAIN
from tools.firmware import boards
from tools.firmware.noisy_link import python_board, traffic, trial
from tools.measure import EDGE_SECL, task_folders, write_results

BAUDS = (9600, 115200, 460800, 921600)
SIZES = ("96x96", "320x240")
REQUESTS = 2400  # of random sizes, which come to more than 10,000 frames


def against_predict(photos: list[Path], store: Path, folder: Path) -> dict[str, Any]:
    """Each photograph goes from the emulated board's UART to a real bridge, with no task named."""
    printed = subprocess.check_output([*EDGE_SECL, "predict", "--json", "--store", store, *photos], text=True)
    due = [json.loads(line) for line in printed.splitlines()]
    emulator = boards.build_emulated(folder)
    with cable(folder / "device", folder / "port"):
        bridge = subprocess.Popen([*EDGE_SECL, "bridge", "--port", folder / "device", "--store", store])
        try:
            found = boards.run_board(emulator, folder, [("classify", read_image(path), "") for path in photos])
        finally:
            bridge.terminate()
            bridge.wait()
    same = [
        words[:5] == ["0", row["task"], str(row["class_id"]), row["label"], str(round(row["confidence"] * CERTAIN))]
        for words, row in zip(found, due, strict=True)
    ]
    return {"photographs": len(photos), "same_task_label_and_confidence": sum(same)}


def on_the_wire(photo: Path) -> list[dict[str, Any]]:
    rows = []
    for size in SIZES:
        for name in FORMATS:
            counts = traffic(read_image(photo, name, size))
            both = counts["sent"] + counts["received"]
            shares = {"share_of_sent": counts["payload"] / counts["sent"], "share_of_both": counts["payload"] / both}
            # The board waits for each reply, so the two directions add up; a byte is ten bits.
            seconds = {str(baud): both * 10 / baud for baud in BAUDS}
            rows.append({"size": size, "format": name, **counts, **shares, "seconds": seconds})
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stream", type=Path, help="a folder of task folders, each with test/")
    parser.add_argument("--store", type=Path, required=True, help="a store that has learned them")
    parser.add_argument("--out", type=Path, default=Path("results/bridge.json"))
    given = parser.parse_args()
    photos = []
    for task in task_folders(given.stream):
        every = sorted((task / "test").rglob("*.jpg"))
        photos += every[:: max(1, len(every) // 4)][:4]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        c_board = partial(boards.run_lockstep, boards.build_native(folder, "lockstep"), folder)
        results = {
            "emulated_board": against_predict(photos, given.store, folder),
            "cortex_m3_bytes": boards.footprint(folder),
            "noisy_line": {"c": trial(c_board, REQUESTS), "python": trial(python_board, REQUESTS)},
            "wire_photograph": str(photos[0].relative_to(given.stream)),
            "wire": on_the_wire(photos[0]),
        }
    write_results(given.out, results)
    print(given.out.read_text())


if __name__ == "__main__":
    main()
