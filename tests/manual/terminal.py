"""A reader's terminal: it runs command lines in one folder, some of them in the background."""

import multiprocessing
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

from tools.servers import free_port

# Starting Python takes longer than most commands do. So each one is forked from a process that has done the imports.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "pytest",
        "edge_secl.cli",
        "edge_secl.api.learning",
        "edge_secl.api.teaching",
        "edge_secl.station.watching",
        "edge_secl.station.http.server",
    ]
)
PORTS = ("8000", "5020", "1883")  # that the manual uses for HTTP, Modbus and MQTT. Tests use free ones


def _run(line: str, folder: Path, environment: dict[str, str], log: str) -> None:
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    if not line.startswith("edge-secl ") or re.search(r"[|>$*]", line):
        os.execvp("bash", ["bash", "-o", "pipefail", "-c", line])

    from edge_secl.__main__ import main

    sys.argv = shlex.split(line, comments=True)
    sys.stdout.reconfigure(line_buffering=True)  # as on a terminal, so that warnings stand where the reader sees them
    main()


class Job:
    def __init__(self, line: str, terminal: "Terminal") -> None:
        self._log, self._terminal = tempfile.NamedTemporaryFile(), terminal  # noqa: SIM115
        self.process = PROCESSES.Process(
            target=_run, args=(line, terminal.folder, terminal.environment, self._log.name)
        )
        self.process.start()

    def output(self) -> list[str]:
        """Without the lines that stand in a log for progress bars, which a terminal does not keep."""
        text = Path(self._log.name).read_text().replace(f"{self._terminal.folder}/", "")
        for theirs, ours in self._terminal.ports.items():
            text = text.replace(f":{ours}", f":{theirs}")
        return [line for line in text.splitlines() if not re.fullmatch(r"[A-Z].* \.\.\.", line)]

    def wait(self) -> int | None:
        self.process.join(300)
        self.process.kill()
        return self.process.exitcode


class Terminal:
    def __init__(self, folder: Path, root: Path) -> None:
        self.folder, self.ports = folder, {port: str(free_port()) for port in PORTS}
        self.environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(root),
            "XDG_STATE_HOME": str(folder / ".state"),
            "no_proxy": "127.0.0.1,localhost",
        }
        self.background: list[Job] = []

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        for job in self.background:
            job.process.kill()

    def with_free_ports(self, text: str) -> str:
        return re.sub(rf"(?:(?<=:)|(?<=-p ))({'|'.join(PORTS)})\b", lambda port: self.ports[port[0]], text)

    def start(self, line: str) -> Job:
        line = self.with_free_ports(line.replace("\\\n", " "))
        if line.startswith("edge-secl serve"):
            line = line.replace("serve", f"serve --port {self.ports['8000']}", 1)
            line = line.replace("--camera", "--timeout 60 --camera")  # a busy machine must not raise the fault
        job = Job(line.removesuffix(" &"), self)
        self.background += [job] * line.endswith(" &")
        return job

    def stop_background(self) -> None:
        while self.background:
            job = self.background.pop()
            assert job.process.is_alive(), "\n".join(job.output())
            job.process.terminate()
            job.wait()
