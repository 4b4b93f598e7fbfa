"""Debian's `mbpoll`, which is built on libmodbus, in the part of a PLC on loopback."""

import re
import subprocess
from typing import NamedTuple

from tools.servers import HOST, free_port, wait_until

COILS, INPUTS, REGISTERS, HOLDING = 0, 1, 3, 4  # mbpoll's numbers for the tables


class Bits(NamedTuple):
    ready: int = 0
    valid: int = 0
    passed: int = 0
    fault: int = 0
    reject: int = 0


class Words(NamedTuple):
    heartbeat: int
    number: int
    verdict: int
    class_id: int
    score: int
    objects: int
    job: int
    passed: int
    failed: int


class Refused(Exception):
    pass


class Plc:
    def __init__(self):
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"

    def read(self, table, address, count=1, unit=1):
        said = self._ask("-t", table, "-r", address, "-c", count, "-a", unit, HOST)
        return [int(value) for value in re.findall(r"^\[\d+\]:\s+(\d+)", said, re.MULTILINE)]

    def write(self, table, address, *values):
        self._ask("-t", table, "-r", address, HOST, *values)

    def bits(self):
        return Bits(*self.read(INPUTS, 0, 5))

    def words(self):
        words = self.read(REGISTERS, 0, 12)
        return Words(*words[:7], words[8] << 16 | words[9], words[10] << 16 | words[11])

    def trigger(self):
        self.write(COILS, 0, 1)

    def inspect(self):
        """The whole handshake."""
        self.trigger()
        wait_until(lambda: self.bits().valid)
        return self.bits(), self.words()

    def ready(self):
        try:
            return self.bits().ready
        except Refused:
            return False

    def _ask(self, *words):
        command = ["mbpoll", "-0", "-1", "-o", 10, "-p", self.port, *words]
        done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False)
        if done.returncode or "failed" in done.stderr:
            raise Refused(done.stderr)
        return done.stdout
