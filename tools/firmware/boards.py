"""The firmware, built and run: natively with sanitizers, or on an emulated Cortex-M3. For tests and benchmarks."""

import re
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from firmware_bridge.__main__ import LIBRARY
from firmware_bridge.images import WireImage

HARNESS = Path(__file__).parents[2] / "tests" / "firmware"
SOURCE = LIBRARY / "src" / "firmware_bridge.c"
FLAGS = ("-std=c99", "-Wall", "-Werror", f"-I{SOURCE.parent}")
STRICT = ("-Wextra", "-Wconversion", "-Wshadow", "-pedantic")
SANITIZE = ("-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
CORTEX_M3 = ("arm-none-eabi-gcc", "-mcpu=cortex-m3", "-mthumb", "-Os")

Command = tuple[Any, ...]  # a line of tests/firmware/board.c's commands; an image stands for its four words


def build_native(folder: Path, port: str | None) -> Path:
    """The board on one of the ports of tests/firmware or, with none, the decoder alone."""
    files = [SOURCE, HARNESS / "board.c", HARNESS / f"port_{port}.c"] if port else [HARNESS / "decode.c"]
    program = folder / (port or "decode")
    subprocess.run(["gcc", *FLAGS, *SANITIZE, *files, "-o", program], check=True)
    return program


def build_esp32_sketch(folder: Path) -> Path:
    """The camera sketch as a program for this machine, on stand-ins for Espressif's headers."""
    subprocess.run(["gcc", *FLAGS, *SANITIZE, "-c", SOURCE, HARNESS / "port_posix.c"], cwd=folder, check=True)
    includes = [f"-I{path}" for path in (SOURCE.parent, HARNESS / "esp32", LIBRARY / "examples" / "Esp32Camera")]
    files = (HARNESS / "esp32" / "board.cpp", "firmware_bridge.o", "port_posix.o")
    subprocess.run(["g++", "-Wall", "-Werror", *SANITIZE, *includes, *files, "-o", "esp32"], cwd=folder, check=True)
    return folder / "esp32"


def build_emulated(folder: Path) -> list[Any]:
    """The command that runs the board, with its UART on the serial port named `port` in the working folder."""
    files, image = (SOURCE, HARNESS / "board.c", HARNESS / "port_mps2.c"), folder / "board.elf"
    link = ("--specs=rdimon.specs", "-Wl,--section-start=.vectors=0")
    subprocess.run([*CORTEX_M3, *FLAGS, *files, *link, "-o", image], check=True)
    machine = ("-machine", "mps2-an385", "-nodefaults", "-display", "none", "-semihosting")
    uart = ("-chardev", "serial,id=uart,path=port", "-serial", "chardev:uart")
    return ["qemu-system-arm", *machine, *uart, "-kernel", image]


def footprint(folder: Path) -> dict[str, Any]:
    """Bytes that the library takes on a Cortex-M3, and what it needs from outside."""
    options = (*CORTEX_M3, *FLAGS, *STRICT, "-c")
    subprocess.run([*options, "-fcallgraph-info=su", SOURCE, "-o", "library.o"], cwd=folder, check=True)
    (folder / "state.c").write_text('#include "firmware_bridge.h"\nfb_link link;\nfb_answer answer;\n')
    subprocess.run([*options, "state.c"], cwd=folder, check=True)
    sizes = subprocess.check_output(["arm-none-eabi-size", "library.o", "state.o"], cwd=folder, text=True)
    library, state = ([int(word) for word in line.split()[:3]] for line in sizes.splitlines()[1:])
    graph = (folder / "library.ci").read_text()
    frames = {name: int(size) for name, size in re.findall(r'title: "([^"]+)"[^}]*?(\d+) bytes \(static\)', graph)}
    calls = re.findall(r'sourcename: "([^"]+)" targetname: "([^"]+)"', graph)

    def deepest(name: str) -> int:
        return frames.get(name, 0) + max((deepest(callee) for caller, callee in calls if caller == name), default=0)

    needs = subprocess.check_output(["arm-none-eabi-nm", "--undefined-only", "library.o"], cwd=folder, text=True)
    ram = {"globals": sum(library[1:]), "link_and_answer": sum(state), "stack": max(map(deepest, frames))}
    return {"flash": library[0], **ram, "ram": sum(ram.values()), "needs": needs.split()[1::2]}


def write_commands(folder: Path, commands: Sequence[Command]) -> None:
    lines = []
    for i, (verb, *words) in enumerate(commands):
        if words and isinstance(image := words[0], WireImage):
            (folder / f"{i}.image").write_bytes(image.data)
            words[:1] = f"{i}.image", int(image.format), image.width, image.height
        lines.append("\t".join(map(str, (verb, *words))) + "\n")
    (folder / "commands.tsv").write_text("".join(lines), "utf-8")


def run_board(command: Sequence[Any], folder: Path, commands: Sequence[Command]) -> list[list[str]]:
    """Each command's result code and answer, as words."""
    write_commands(folder, commands)
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=200)
    if done.returncode:
        raise RuntimeError(f"The board ended with {done.returncode}: {done.stderr.decode()}")
    return [_words(line) for line in done.stdout.splitlines()]


def run_lockstep(
    program: Path, folder: Path, commands: Sequence[Command], line: Callable[[bytes], bytes]
) -> list[list[str]]:
    """As `run_board`. `line` gets each frame that the board writes, and returns the bytes that then reach it."""
    write_commands(folder, commands)
    results = []
    with subprocess.Popen([program], cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as board:
        assert board.stdin and board.stdout
        for printed in board.stdout:
            if printed.startswith(b">"):
                board.stdin.write(line(bytes.fromhex(printed[1:].decode())).hex().encode() + b"\n")
                board.stdin.flush()
            else:
                results.append(_words(printed))
    if board.returncode:
        raise RuntimeError(f"The board ended with {board.returncode}.")
    return results


def _words(printed: bytes) -> list[str]:
    return printed.decode(errors="replace").removesuffix("\n").split("\t")[1:]
