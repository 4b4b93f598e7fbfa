"""Give each of our parsers damaged input. It must accept it rightly, or refuse it with its own kind of error.

python -m tools.checks.fuzz tables --seconds 600

A failure names its case, which `--first CASE --cases 1` repeats.
"""

import argparse
import base64
import json
import random
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from starlette.exceptions import HTTPException

from edge_secl.data.labels.listing import list_task
from edge_secl.errors import InputError, StoreError
from edge_secl.inference.predictor import Predictor
from edge_secl.station.budget import Budget
from edge_secl.station.http import protocol, uploads
from edge_secl.station.limits import Limits
from edge_secl.store import Store, manifest
from edge_secl.store.tensors import StoredTensor, json_digest, tensors_in
from firmware_bridge.frames import Decoder, Frame, Kind
from firmware_bridge.host import Device, Host
from firmware_bridge.messages import REQUESTS, Answer, Code, Progress, Request
from tools.checks.fuzzing import changed_bytes, changed_json
from tools.measure import write_results

FORMAT_1 = Path(__file__).parents[2] / "tests" / "fixtures" / "store-1"
Target = Callable[[random.Random], bool]  # runs one case, and tells whether its input was accepted


class _Learner:
    def save(self, *_: Any) -> int:
        return 1

    def start(self, _: Any) -> int:
        return 1

    def progress(self) -> Progress:
        return Progress()


def frames(_: Path) -> Target:
    """Damaged requests in sound frames, and damage on the line. The next request is answered all the same."""
    answer = Answer("parts", 0, "good", 1.0, False, 1)
    device = Device(lambda *_: answer, lambda: (1, {"parts": ["good"]}), _Learner())
    values: dict[Request, tuple[Any, ...]] = {Request.TASK: (0,), Request.CLASS: (0, "parts"), Request.STATUS: ()}
    values |= {Request.CLASSIFY: (3, 12, 12, ""), Request.SAVE: (1, 18, 16, "parts", "good"), Request.LEARN: ("parts",)}
    values[Request.COUNT] = values[Request.CLASSIFY]

    def run(rng: random.Random) -> bool:
        request = rng.choice(list(Request))
        data = bytes([request]) + REQUESTS[request].pack(*values[request])
        data += rng.randbytes(288) if request in (Request.CLASSIFY, Request.COUNT, Request.SAVE) else b""
        data = changed_bytes(data, rng) if (in_request := rng.random() < 0.6) else data
        starts = range(0, len(data) or 1, 200)
        kinds = [Kind.MIDDLE | (start == 0) | 2 * (start == starts[-1]) for start in starts]
        wire = b"".join(Frame(kind, i + 1, data[200 * i : 200 * i + 200]).encode() for i, kind in enumerate(kinds))
        wire, host = wire if in_request else changed_bytes(wire, rng), Host(device, number=0)
        cut = rng.randint(0, len(wire))
        replies = Decoder().feed(host.feed(wire[:cut]) + host.feed(wire[cut:]))
        assert all(reply.kind != Kind.ERROR or reply.payload[4] != Code.FAILED for reply in replies), replies
        welcome = Decoder().feed(host.feed(Frame(Kind.HELLO, 0).encode()))[-1]
        status = Frame(Kind.ONLY, int.from_bytes(welcome.payload[1:5], "little") + 1, bytes([Request.STATUS]))
        assert [reply.kind for reply in Decoder().feed(host.feed(status.encode()))] == [Kind.ANSWER]
        return any(reply.kind == Kind.ANSWER for reply in replies)

    return run


def tables(folder: Path) -> Target:
    """Each form of table, found by its name, by its content or by --labels."""
    (folder / "images").mkdir()
    rows = [{"file": f"images/{i}.png", "label": "ab"[i % 2], "split": "train", "group": i // 2} for i in range(6)]
    for row in rows:
        Image.new("L", (2, 2)).save(folder / str(row["file"]))
    lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
    impulse = [{"path": row["file"], "category": "training", "label": {"label": row["label"]}} for row in rows]
    studio = [f'{i},/data/upload/3/0a1b2c3d-{i}.png,"{{""choices"": [""{i % 2}""]}}"' for i in range(6)]
    forms: dict[str, Any] = {
        "labels.csv": "\n".join(lines),
        "train.csv": "\ufeffParts\r\n\r\n" + "\r\n".join(lines).replace(",", ";"),
        "export.csv": "\n".join(["id,image,choice", *studio]),
        "_classes.csv": "\n".join(["filename, a, b", *(f"{i}.png, {i % 2}, {1 - i % 2}" for i in range(6))]),
        "metadata.jsonl": "\n".join(map(json.dumps, rows)),
        "list.json": rows,
        "info.labels": {"files": impulse},
    }

    def run(rng: random.Random) -> bool:
        name, form = rng.choice(list(forms.items()))
        (folder / name).write_bytes(changed_bytes(form.encode(), rng) if isinstance(form, str) else _text(form, rng))
        try:
            samples = list_task(folder, rng.choice([None, name])).samples
        except InputError:
            return False
        finally:
            (folder / name).unlink()
        assert all(Path(str(sample.source)).is_file() and sample.label.encode() for sample in samples)
        assert len({sample.source for sample in samples}) == len(samples), "an image is listed twice"
        return True

    return run


def store_json(folder: Path) -> Target:
    """Both formats. Damage must be seen; an edit that mends the hash too must keep to the store's own files."""
    store = Store(shutil.copytree(FORMAT_1, folder / "store"))
    old, tensors = store.manifest_path.read_bytes(), store.path / "tensors"
    texts = [old, manifest.dumps(manifest.loads(store.manifest_path, tensors), tensors)]

    def run(rng: random.Random) -> bool:
        body = json.loads(text := rng.choice(texts))
        if resealed := rng.random() < 0.7:
            edited = changed_json({key: value for key, value in body.items() if key != "sha256"}, rng)
            text = json.dumps(edited | {"sha256": json_digest(edited)}).encode()
        store.manifest_path.write_bytes(text := text if resealed else changed_bytes(text, rng))
        try:
            history = manifest.loads(store.manifest_path, tensors)
        except StoreError:
            return False
        assert resealed or json.loads(text) == body, "damage was not seen"
        versions = [version.contents for version in history.versions]
        for name in (*history.exported, *(model.file for contents in versions for model in contents.models)):
            assert (store.path / name).parent == store.path and name.endswith(".onnx")
        assert all(x.path.parent == tensors for x in tensors_in(versions) if isinstance(x, StoredTensor))
        assert versions[-1].method and all(len(contents.tasks) == len(contents.order) for contents in versions)
        return True

    return run


def inference(_: Path) -> Target:
    """Open Inference bodies, as JSON and binary. What is answered must have the pixels that `json` reads in it."""
    (view,), budget = Predictor(FORMAT_1, threads=1).views, Budget(Limits(memory=1 << 40))
    pixels = np.random.default_rng(0).integers(0, 256, (1, *view.framing.shape), np.uint8)
    tensor = {"name": "image", "shape": list(pixels.shape), "datatype": "UINT8"}
    rest = {"id": "1", "outputs": [{"name": "logits_lamps", "parameters": {"binary_data": False}}]}
    given, run_view = [], view.run
    view.run = lambda pixels, outputs: (given.append(pixels), run_view(pixels, outputs))[1]  # type: ignore

    def run(rng: random.Random) -> bool:
        if binary := rng.random() < 0.4:
            body = _text({**rest, "inputs": [tensor | {"parameters": {"binary_data_size": pixels.size}}]}, rng)
            length = rng.choice([str(len(body)), changed_bytes(b"%d" % len(body), rng).decode("latin-1")])
            body += pixels.tobytes()
        else:
            data = rng.choice([pixels.ravel(), pixels]).tolist()
            body, length = _text({**rest, "inputs": [tensor | {"data": data}]}, rng), None
        given.clear()
        try:
            protocol.infer(view, body, length, 4, 4, budget)
        except (InputError, HTTPException) as error:
            str(error).encode()  # or it could not be sent
            return False
        sent = pixels if binary else np.array(_flat(json.loads(body.decode(errors="replace"))["inputs"][0]["data"]))
        assert np.array_equal(sent.ravel(), np.concatenate(given).ravel())
        return True

    return run


def _flat(value: Any) -> list[Any]:
    """The protocol takes a tensor's numbers in order, however they are nested."""
    return [number for inner in value for number in _flat(inner)] if isinstance(value, list) else [value]


def wrappings(folder: Path) -> Target:
    """The text that /predict takes an image in."""
    Image.new("L", (8, 8)).save(folder / "1.png")
    text = base64.b64encode((folder / "1.png").read_bytes()).decode()
    forms = [text, f"data:image/png;base64,{text}", f"task=a%20b&image={text}"]

    def run(rng: random.Random) -> bool:
        as_json = _text({"task": "a", "images": [{"b64": text}]}, rng)
        try:
            return bool(uploads.unwrapped(rng.choice([as_json, changed_bytes(rng.choice(forms).encode(), rng)])).image)
        except InputError as error:
            str(error).encode()
            return False

    return run


def _text(value: Any, rng: random.Random) -> bytes:
    if rng.random() < 0.5:
        return changed_bytes(json.dumps(value).encode(), rng)
    return json.dumps(changed_json(value, rng)).encode()


TARGETS = {target.__name__: target for target in (frames, tables, store_json, inference, wrappings)}


def fuzz(name: str, cases: int | None = None, seconds: float = float("inf"), first: int = 0) -> dict[str, Any]:
    outcomes: Counter[bool] = Counter()
    failures: dict[str, int] = {}
    with tempfile.TemporaryDirectory() as scratch:
        run = TARGETS[name](Path(scratch))
        began, cpu = time.monotonic(), time.process_time()
        for case in islice(count(first), cases):
            try:
                outcomes[run(random.Random(case))] += 1
            except Exception as error:
                if cases == 1:
                    raise
                failures.setdefault(repr(error)[:80], case)
            if time.monotonic() - began > seconds:
                break
    taken = {"seconds": time.monotonic() - began, "cpu_seconds": time.process_time() - cpu}
    return {"accepted": outcomes[True], "refused": outcomes[False], "failures": failures, **taken}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--cases", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--out", type=Path)
    args = parser.parse_args()
    result = fuzz(args.target, args.cases, args.seconds, args.first)
    print(json.dumps(result, indent=1))
    if args.out:
        write_results(args.out, result)
    raise SystemExit(bool(result["failures"]))


if __name__ == "__main__":
    main()
