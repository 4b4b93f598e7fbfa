"""The nodes that tell which task an image belongs to, and how unlike each task it is."""

from collections.abc import Callable
from functools import cache, lru_cache, partial

import numpy as np
from onnx import TensorProto
from threadpoolctl import ThreadpoolController

from edge_secl.kinds.gaussian import Discriminant, NoveltyScorer
from edge_secl.model.gaussian import Gaussian
from edge_secl.model.graph import Graph
from edge_secl.model.nodes import add_columns
from edge_secl.model.structure import POOLED, Task

NEVER = np.float32(-1e30)  # added to the score of a task that has a region, so that it is never picked
_thread_pools = cache(ThreadpoolController)


def add_router(graph: Graph, tasks: tuple[Task, ...]) -> None:
    """Add the outputs `task_scores` (each task's log-likelihood), `novelty`, and `unknown` by the likeliest task."""
    prepared = lru_cache(maxsize=1)(_scorer)  # one is enough, since the tensors are written task by task

    def of_whole(gaussian: Gaussian) -> Discriminant:
        return prepared(gaussian).whole

    def of_deep(gaussian: Gaussian) -> Discriminant:
        return prepared(gaussian).deep

    @cache
    def deep_and_energy(first_deep: int, least_energy: float) -> tuple[str, str]:
        deep = add_columns(graph, POOLED, first_deep, graph.types[POOLED][1][0])
        least = graph.constant(np.float32(least_energy))
        energies = [graph.add("Add", graph.add("ReduceSumSquare", x, axes=[1]), least) for x in (POOLED, deep)]
        return deep, graph.add("Mul", *energies)

    scores, novelties = [], []
    for task in tasks:
        assert task.gaussian is not None
        deep, energy = deep_and_energy(task.gaussian.metric.first_deep, task.gaussian.metric.least_energy)
        distance = _distance(graph, POOLED, task.gaussian, of_whole)
        log_det = graph.constant(lambda g=task.gaussian: np.array(of_whole(g).log_det, np.float32))
        scores.append(graph.add("Mul", graph.add("Add", distance, log_det), graph.constant(np.float32(-0.5))))
        if task.region and not all(other.region for other in tasks):
            scores[-1] = graph.add("Add", scores[-1], graph.constant(NEVER))
        # For `mean_readers`. No node reads it, so it is written to no file.
        graph.tensors[f"{scores[-1]}.means"] = partial(np.asarray, task.gaussian.means)
        distances = graph.add("Relu", graph.add("Mul", distance, _distance(graph, deep, task.gaussian, of_deep)))
        relative = graph.add("Sqrt", graph.add("Div", distances, energy))
        scale = graph.constant(np.float32(task.gaussian.novelty_scale))
        novelties.append(graph.declare(graph.add("Div", relative, scale, name=f"{task.output}.novelty"), [1]))
    graph.add("Concat", *scores, axis=1, name="task_scores")
    graph.add("Concat", *novelties, axis=1, name="novelty")
    excess = graph.add("Sub", "novelty", graph.constant(np.array([task.threshold for task in tasks], np.float32)))
    strange = graph.add("Cast", graph.add("Greater", excess, graph.constant(np.float32(0))), to=TensorProto.FLOAT)
    routed = graph.add("Mul", strange, _one_hot_of_highest(graph, "task_scores", len(tasks)))
    verdict = graph.add("Squeeze", graph.add("ReduceMax", routed, axes=[1]), graph.constant(np.array([1], np.int64)))
    graph.add("Greater", verdict, graph.constant(np.float32(0)), name="unknown")
    graph.outputs += [graph.declare(name, [len(tasks)]) for name in ("task_scores", "novelty")]
    graph.outputs.append(graph.declare("unknown", [], TensorProto.BOOL))


def mean_readers(graph: Graph) -> list[Callable[[], np.ndarray]]:
    """For each of the router's tasks, a function that returns its class means."""
    nodes = {node.output: node for node in graph.nodes}

    def from_file(score: str) -> np.ndarray:
        """Undo `Discriminant.of`, with the tensors that `_distance` gave the graph."""
        needed, ahead = set(), [score]
        while ahead:
            if (name := ahead.pop()) != POOLED and name in nodes and name not in needed:
                needed.add(name)
                ahead += nodes[name].inputs
        tensors = [x for name, node in nodes.items() if name in needed for x in node.inputs if x in graph.tensors]
        centre, gain, factor, regain, _, weight = (graph.tensors[name]() for name in tensors[:6])
        factor = factor * regain
        return centre + (weight + weight @ factor.T @ factor) / gain

    return [graph.tensors.get(f"{score}.means") or partial(from_file, score) for score in nodes["task_scores"].inputs]


def _scorer(gaussian: Gaussian) -> NoveltyScorer:
    """On one thread: BLAS rounds by its number of threads, and every program must build the same graph."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        return NoveltyScorer(gaussian)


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
