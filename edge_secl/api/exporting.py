"""`export`: one task's graph, or a model repository for Triton."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnx import TensorProto

from edge_secl.core import files
from edge_secl.errors import InputError
from edge_secl.kinds.graph import build_graph
from edge_secl.model.graph import Graph
from edge_secl.model.structure import Model
from edge_secl.store import Store

TRITON_BATCH = 16
MODEL = "edge_secl"
DATATYPES: dict[int, str] = {
    TensorProto.UINT8: "UINT8",
    TensorProto.FLOAT: "FP32",
    TensorProto.BOOL: "BOOL",
    TensorProto.INT32: "INT32",
    TensorProto.INT64: "INT64",
}


def export(store: Store, task: str | None, output: Path | None, triton: bool) -> dict[str, Any]:
    """Returns `export --json`."""
    contents = store.contents()
    if not contents.tasks:
        raise InputError("The store has no task to export. Learn one with `edge-secl learn --task-dir DIR`.")
    if task is None and not triton and len(contents.tasks) > 1:
        raise InputError(
            f"Give --task ({', '.join(contents.order)}), or --triton. All tasks together are in "
            f"{', '.join(str(store.path / model.file) for model in contents.models)}."
        )
    models = [_alone(contents.model_of(task), task)] if task else [model for model in contents.models if model.tasks]
    written, outputs = [], []
    for model in models:
        graph = build_graph(replace(model, version=contents.version))
        slug = graph.outputs[0].removeprefix("logits_")
        if triton:
            output = output or Path("model_repository")
            name = protocol_name(model.file) if task is None else f"{MODEL}_{slug}"
            written.append(output / name / str(contents.version) / "model.onnx")
            write_outside(store, written[-1], graph.chunks(["image"], graph.outputs))
            write_outside(store, output / name / "config.pbtxt", [_triton_config(name, graph).encode()])
        else:
            written.append(output := output or Path(f"{slug}.onnx"))
            write_outside(store, output, graph.chunks(["image"], graph.outputs))
        outputs += graph.outputs
    return {
        "path": str(output),
        "file": str(written[0]),
        "files": list(map(str, written)),
        "bytes": sum(file.stat().st_size for file in written),
        "version": contents.version,
        "tasks": [each.name for model in models for each in model.tasks],
        "outputs": list(dict.fromkeys(outputs)),
    }


def protocol_name(file: str) -> str:
    """A view's name in the Open Inference Protocol: `edge_secl`, or `edge_secl-<view>` for `model-<view>.onnx`."""
    return MODEL + file.removeprefix("model").removesuffix(".onnx")


def write_outside(store: Store, path: Path, chunks: Iterable[bytes]) -> None:
    """Write a file for the user, whole or not at all, and never over one of theirs or of the store's."""
    target = path.resolve()
    own = target.parent == store.path.resolve() and re.fullmatch(r"store\.json|model(-.+)?\.onnx", target.name)
    if own or target.suffix == ".safetensors":
        raise InputError(f"{path} would be taken for a file of the store. Give another --output.")
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"{path} is a folder or a device. Give --output the name of a file.")
        files.require_replaceable(target, "--output")
        target.parent.mkdir(parents=True, exist_ok=True)
        files.write_whole(target, chunks)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give another --output.") from error


def _alone(model: Model, name: str) -> Model:
    """The model with only that task, and without the trunk outputs that only other tasks read."""
    task = model.task(name)
    unread = {layer.name for layer in set(model.layers) - set(model.needed([*task.sources, *model.trunk.pooled]))}
    return replace(model, tasks=(task,)).with_trunk(outputs=tuple(x for x in model.trunk.outputs if x not in unread))


def _triton_config(name: str, graph: Graph) -> str:
    def tensor(kind: str, value: str) -> str:
        element, shape = graph.types[value]
        dims = f"dims: {list(shape)}" if shape else "dims: [1] reshape: { shape: [] }"  # Triton has no empty dims
        return f'{kind} {{ name: "{value}" data_type: TYPE_{DATATYPES[element]} {dims} }}'

    head = (
        f'name: "{name}"',
        'platform: "onnxruntime_onnx"',
        f"max_batch_size: {TRITON_BATCH}",
        "dynamic_batching { }",
    )
    return "\n".join([*head, tensor("input", "image"), *(tensor("output", value) for value in graph.outputs), ""])
