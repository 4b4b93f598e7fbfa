"""A `Model` as an ONNX graph: the trunk, every task's logits, and which task an image belongs to."""

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from edge_secl.model.graph import FORMAT, Graph
from edge_secl.model.structure import INPUT, PIXEL_MEAN, PIXEL_STD, POOLED, TRUNK, Gaussian, Head, Layer, Model, Task
from edge_secl.tasks.gaussian import LEAST_ENERGY, Discriminant, NoveltyScorer, first_deep


def build_graph(model: Model) -> Graph:
    """Cheap: no weight is read until the graph, or a cut of it, is written."""
    graph = Graph(metadata=describe(model))
    image = graph.declare("image", (model.size, model.size, 3), TensorProto.UINT8)
    planes = graph.add("Transpose", graph.add("Cast", image, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    centred = graph.add("Sub", planes, graph.constant(PIXEL_MEAN.reshape(1, 3, 1, 1)))
    graph.add("Mul", centred, graph.constant(1 / PIXEL_STD.reshape(1, 3, 1, 1)), name=INPUT)
    for layer in (layer for layer in model.layers if layer.block == TRUNK):
        _add_layer(graph, layer)
    if model.pooled:
        means = [_reduced(graph, name, "mean") for name in model.pooled]
        graph.add("Sqrt", graph.add("Concat", *means, axis=1), name=POOLED)
    # Values are numbered as they come, and TensorRT's cache goes by their names: so the trunk's come first.
    for layer in (layer for layer in model.layers if layer.block != TRUNK):
        _add_layer(graph, layer)
    for name, shape in model.shapes().items():
        graph.declare(name, shape)
    for task in model.tasks:
        if task.output not in graph.outputs:
            graph.add("Identity", _logits(graph, task), name=task.output)
            graph.outputs.append(graph.declare(task.output, [len(task.classes)]))
    if graph.metadata["routes"]:
        _add_router(graph, model.tasks)
    return graph


def describe(model: Model) -> dict[str, Any]:
    """The metadata of `model.onnx`: all that a program needs besides the graph."""
    return {
        "format": FORMAT,
        "version": model.version,
        "size": model.size,
        "pixel_max": model.pixel_max,
        "trunk": model.trunk,
        "method": model.method,
        "cuts": _cuts(model),
        "routes": bool(model.tasks) and all(task.gaussian for task in model.tasks),
        "tasks": [
            {
                "name": task.name,
                "classes": list(task.classes),
                "output": task.output,
                "novelty": f"{task.output}.novelty" if task.gaussian else None,
                "threshold": task.threshold if task.gaussian else None,
            }
            for task in model.tasks
        ],
    }


def _cuts(model: Model) -> list[str]:
    """Where the shared part ends. For a frozen trunk it is the same whatever the tasks, and so are its roundings."""
    if not model.pooled:
        return sorted({source for task in model.tasks for source in task.sources})
    on_image = any(link.source == INPUT for layer in model.layers if layer.block != TRUNK for link in layer.links)
    return [INPUT] * on_image + [*model.cuts, POOLED]


def _add_layer(graph: Graph, layer: Layer) -> None:
    bias, terms = [graph.constant(layer.bias)], []
    for link in layer.links:
        if link.weight is None:
            terms.append(link.source)
            continue
        geometry = {"strides": [link.stride] * 2, "pads": [link.padding] * 4, "kernel_shape": link.weight.shape[2:]}
        terms.append(graph.add("Conv", link.source, graph.constant(link.weight), *bias, **geometry))  # type: ignore[arg-type]
        bias = []
    value = graph.add("Relu", _sum(graph, terms), name=None if layer.pool else layer.name)
    if layer.pool:
        kernel, stride, padding = layer.pool
        graph.add(
            "MaxPool", value, name=layer.name, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[padding] * 4
        )


def _sum(graph: Graph, terms: list[str]) -> str:
    return reduce(lambda a, b: graph.add("Add", a, b), terms)


def _reduced(graph: Graph, source: str, how: str) -> str:
    if how != "flat":
        source = graph.add({"mean": "GlobalAveragePool", "max": "GlobalMaxPool"}[how], source)
    return graph.add("Flatten", source)


def _columns(graph: Graph, source: str, start: int, stop: int) -> str:
    return graph.add("Slice", source, *(graph.constant(np.array([i], np.int64)) for i in (start, stop, 1)))


def _head(graph: Graph, head: Head) -> str:
    terms = [
        graph.add("Gemm", _reduced(graph, tap.source, tap.reduce), graph.constant(tap.weight), transB=1)
        for tap in head.taps
    ]
    return graph.add("Mul", _sum(graph, [*terms, graph.constant(head.bias)]), graph.constant(np.float32(head.scale)))


def _logits(graph: Graph, task: Task) -> str:
    """Each later head gives the earlier classes one share together, which the earlier heads divide as before."""
    logits, known = _head(graph, task.heads[0]), task.heads[0].bias.shape[0]
    for head in task.heads[1:]:
        scores, total = _head(graph, head), head.bias.shape[0]
        old, new = _columns(graph, scores, 0, known), _columns(graph, scores, known, total)
        share = graph.add("ReduceLogSumExp", old, axes=[1])
        divided = graph.add("Add", graph.add("LogSoftmax", logits, axis=1), share)
        logits, known = graph.add("Concat", divided, new, axis=1), total
    return logits


def _add_router(graph: Graph, tasks: tuple[Task, ...]) -> None:
    """`task_scores` is each task's log-likelihood; `unknown` is the verdict of the task that scores highest."""
    prepared = lru_cache(maxsize=1)(NoveltyScorer)  # a task's tensors are written one after another

    def of_whole(gaussian: Gaussian) -> Discriminant:
        return prepared(gaussian).whole

    def of_deep(gaussian: Gaussian) -> Discriminant:
        return prepared(gaussian).deep

    scores, novelties = [], []
    (width,) = graph.types[POOLED][1]
    deep = _columns(graph, POOLED, first_deep(width), width)
    least = graph.constant(np.float32(LEAST_ENERGY))
    energies = [graph.add("Add", graph.add("ReduceSumSquare", x, axes=[1]), least) for x in (POOLED, deep)]
    energy = graph.add("Mul", *energies)
    for task in tasks:
        assert task.gaussian is not None
        distance = _distance(graph, POOLED, task.gaussian, of_whole)
        log_det = graph.constant(lambda g=task.gaussian: np.array(of_whole(g).log_det, np.float32))
        scores.append(graph.add("Mul", graph.add("Add", distance, log_det), graph.constant(np.float32(-0.5))))
        distances = graph.add("Relu", graph.add("Mul", distance, _distance(graph, deep, task.gaussian, of_deep)))
        strangeness = graph.add("Sqrt", graph.add("Div", distances, energy))
        reach = graph.constant(np.float32(task.gaussian.reach))
        novelties.append(graph.declare(graph.add("Div", strangeness, reach, name=f"{task.output}.novelty"), [1]))
    graph.add("Concat", *scores, axis=1, name="task_scores")
    graph.add("Concat", *novelties, axis=1, name="novelty")
    excess = graph.add("Sub", "novelty", graph.constant(np.array([task.threshold for task in tasks], np.float32)))
    strange = graph.add("Cast", graph.add("Greater", excess, graph.constant(np.float32(0))), to=TensorProto.FLOAT)
    routed = graph.add("Mul", strange, _one_hot_of_highest(graph, "task_scores", len(tasks)))
    verdict = graph.add("Squeeze", graph.add("ReduceMax", routed, axes=[1]), graph.constant(np.array([1], np.int64)))
    graph.add("Greater", verdict, graph.constant(np.float32(0)), name="unknown")
    graph.outputs += [graph.declare(name, [len(tasks)]) for name in ("task_scores", "novelty")]
    graph.outputs.append(graph.declare("unknown", [], TensorProto.BOOL))


def _one_hot_of_highest(graph: Graph, scores: str, count: int) -> str:
    """1 at the first of each row's highest scores, else 0. JetPack's OpenCV 4.8 has no `GatherElements` to pick it."""
    highest = graph.add("Cast", graph.add("ArgMax", scores, axis=1), to=TensorProto.FLOAT)
    places = graph.constant(np.arange(count, dtype=np.float32)[None])
    return graph.add("Cast", graph.add("Equal", highest, places), to=TensorProto.FLOAT)


def _distance(graph: Graph, features: str, gaussian: Gaussian, prepared: Callable[[Gaussian], Discriminant]) -> str:
    """`Discriminant.distance`, as nodes."""

    def part(name: str) -> str:
        return graph.constant(lambda: getattr(prepared(gaussian), name))

    z = graph.add("Mul", graph.add("Sub", features, part("centre")), part("gain"))
    factor = graph.add("Cast", part("factor"), to=TensorProto.FLOAT)
    projected = graph.add("Gemm", graph.add("Mul", z, part("regain")), factor, transB=1)
    explained = graph.add("ReduceSumSquare", graph.add("Gemm", projected, part("mix"), transB=1), axes=[1])
    logits = graph.add("Gemm", z, part("weight"), part("bias"), transB=1)
    rest = graph.add("Sub", graph.add("ReduceSumSquare", z, axes=[1]), explained)
    nearest = graph.add("ReduceMax", logits, axes=[1])
    return graph.add("Sub", rest, graph.add("Mul", nearest, graph.constant(np.float32(2))))
