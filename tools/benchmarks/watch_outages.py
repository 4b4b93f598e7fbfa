"""Kill, freeze and restart a real RTSP camera and a real broker under `edge-secl watch`, and follow its memory.

Recovery runs from the moment that a server is started or thawed until a subscriber has `online` and the answer for a
frame that came after that moment. The video is played faster than life, so that the run reaches its frames sooner; give
one with a key frame at least every second of play, as a camera has.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from tools.measure import EDGE_SECL, write_results
from tools.servers import HOST, Server, Subscriber, mosquitto, rtsp_camera, wait_until

STATUS = "edge-secl/bench/status"
OUTAGES = (1, 4, 8)  # seconds, in turn: within the camera's time-out, past it, and past the broker's keep-alive


class Run:
    def __init__(self, process: psutil.Popen, rows: Path, heard: Subscriber, topic: str) -> None:
        self._process, self._rows, self._heard, self._topic = process, rows, heard, topic
        self.memory: list[tuple[int, float]] = []  # frames answered, and RSS in MiB
        self.answered = self._read = 0

    def sample(self) -> None:
        with self._rows.open("rb") as file:
            file.seek(self._read)
            self.answered += file.read().count(b"\n")
            self._read = file.tell()
        self.memory.append((self.answered, self._process.memory_info().rss / 2**20))

    def seconds_to_recover(self, restore: Callable[[], object]) -> float:
        def recovered() -> bool:
            text = self._heard.last(self._topic)
            return bool(text and json.loads(text)["time"] > started and self._heard.last(STATUS) == "online")

        started = time.time()
        restore()
        wait_until(recovered)
        return time.time() - started

    def trial(self, server: Server, fault: str, seconds: float) -> tuple[float, float | None]:
        """Seconds to recover, and seconds until the status said `offline`, if it did before the outage ended."""
        started = time.time()
        server.kill() if fault == "killed" else server.freeze()
        time.sleep(seconds)
        said = [m.arrived - started for m in self._heard.messages if m.text == "offline" and m.arrived > started]
        if fault == "frozen, then restarted":
            server.kill()
        recovery = self.seconds_to_recover(server.thaw if fault == "frozen" else server.start)
        time.sleep(1)
        self.sample()
        return recovery, min(said, default=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("task")
    parser.add_argument("video", type=Path)
    parser.add_argument("--speed", type=float, default=4)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--frames", type=int, default=50_000)
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        mosquitto(Path(scratch)).start() as broker,
        rtsp_camera(Path(scratch), args.video, speed=args.speed).start() as camera,
        Subscriber(broker.port, "edge-secl/#") as heard,
        (rows := Path(scratch, "answers")).open("w") as output,
    ):
        words = ["watch", f"rtsp://{HOST}:{camera.port}/camera", "--store", args.store, "--task", args.task, "--json"]
        words += ["--mqtt", f"mqtt://{HOST}:{broker.port}", "--device-name", "bench", "--csv", f"{scratch}/rows.csv"]
        words += ["--threads", 1]  # the servers need a core too
        process = psutil.Popen([*EDGE_SECL, *map(str, words)], stdout=output)
        try:
            run, trials = Run(process, rows, heard, f"edge-secl/bench/{args.task}"), {}
            wait_until(lambda: heard.last(STATUS) == "online", 300)
            for name, server in (("camera", camera), ("broker", broker)):
                for fault in ("killed", "frozen", "frozen, then restarted"):
                    found = [run.trial(server, fault, OUTAGES[i % len(OUTAGES)]) for i in range(args.rounds)]
                    recoveries, warnings = zip(*found, strict=True)
                    trials[f"{name} {fault}"] = {"recovery_seconds": recoveries, "offline_after_seconds": warnings}
                    print(f"{name} {fault}: recovered within {max(recoveries):.1f} s", flush=True)
                    write_results(args.out, {"trials": trials})
            while run.answered < args.frames:
                time.sleep(2)
                run.sample()
            status = Path(f"/proc/{process.pid}/status").read_text()
        finally:
            process.kill()
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    tenths = [next(each for each in run.memory if each[0] >= run.answered * i / 10) for i in range(1, 11)]
    print(f"{run.answered} frames; MiB at each tenth: {[round(mib) for _, mib in tenths]}; peak {peak:.0f}")
    write_results(args.out, {"trials": trials, "frames_and_mib": tenths, "peak_mib": peak})


if __name__ == "__main__":
    main()
