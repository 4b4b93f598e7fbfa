"""A `Model` as an ONNX graph: the trunk, every task's logits, and which task an image belongs to."""

from dataclasses import asdict
from typing import Any

from edge_secl.kinds.identity import is_due, model_hash
from edge_secl.kinds.kind import kind_named
from edge_secl.kinds.router import add_router
from edge_secl.kinds.verdict import add_verdict, pass_output
from edge_secl.model.graph import FORMAT, Graph
from edge_secl.model.nodes import layer_graph
from edge_secl.model.structure import INPUT, POOLED, TRUNK, Model


def build_graph(model: Model) -> Graph:
    graph = layer_graph(model)
    graph.metadata = describe(model)
    for task in model.tasks:
        if task.output not in graph.outputs:  # sparsegrow's tasks share one
            graph.outputs += kind_named(task.kind).add_outputs(graph, task)
    if graph.metadata["routes"]:
        add_router(graph, tuple(task for task in model.tasks if task.gaussian))
    graph.outputs += [add_verdict(graph, task) for task in model.tasks if task.pass_mark]
    return graph


def describe(model: Model) -> dict[str, Any]:
    """The metadata of `model.onnx`: all that a program needs besides the graph."""
    framing = model.view.framing
    return {
        "format": FORMAT,
        "version": model.version,
        "width": framing.size.width,
        "height": framing.size.height,
        "pixel_min": framing.pixel_min,
        "pixel_max": framing.pixel_max,
        "trunk": model.trunk.name,
        "precision": model.trunk.precision,
        "method": model.method,
        "cuts": _cuts(model),
        "routes": any(task.gaussian for task in model.tasks),
        "tasks": [
            {
                "name": task.name,
                "kind": task.kind,
                "region": task.region and asdict(task.region),
                "classes": list(task.classes),
                "output": task.output,
                "novelty": f"{task.output}.novelty" if task.gaussian else None,
                "threshold": task.threshold if task.gaussian else None,
                "model": model_hash(model, task),
                "pass": pass_output(task),
                "good": task.pass_mark and [task.classes[class_id] for class_id in task.pass_mark.good],
                "expected": task.pass_mark and task.pass_mark.ranges,
                "pass_mark_due": is_due(model, task),
                "usual": kind_named(task.kind).usual(task),
                "taught": task.record.taught,
                **kind_named(task.kind).describe(task),
            }
            for task in model.tasks
        ],
    }


def _cuts(model: Model) -> list[str]:
    """The values at which the shared trunk ends and the tasks begin.

    For a frozen trunk they do not depend on the tasks, so adding a task changes no other task's rounding.
    """
    if not model.trunk.pooled:
        return sorted({source for task in model.tasks for source in task.sources})
    read = [link.source for layer in model.layers if layer.block != TRUNK for link in layer.links]
    read += [source for task in model.tasks for source in task.sources]
    checks_light = any(task.pass_mark and task.pass_mark.expected for task in model.tasks)
    pools = POOLED in read or not model.tasks or any(task.gaussian for task in model.tasks)
    return [*([INPUT] if INPUT in read or checks_light else []), *model.trunk.outputs, *([POOLED] if pools else [])]
