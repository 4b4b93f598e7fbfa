"""The kind of task that finds and counts objects, learned from boxes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from edge_secl.core.framing import Box, Size
from edge_secl.core.text import Step, Text, listed, number_of, percent
from edge_secl.data.labels.boxes.marks import marks_of, within
from edge_secl.data.labels.listing import Listing, Sample
from edge_secl.data.splits.scan import Dataset
from edge_secl.errors import InputError
from edge_secl.kinds.answers import Prediction
from edge_secl.kinds.kind import Entry
from edge_secl.kinds.objects import answers, editing, fitting, nodes, sizes, teaching
from edge_secl.kinds.objects.answering import Answering
from edge_secl.kinds.objects.parameters import MARK, Added, Block, Finder, finder_of
from edge_secl.model.structure import Layer, Model, Task, weights
from edge_secl.model.tensors import parameters_digest
from edge_secl.settings import Settings


class Objects(Answering):
    parameters, added = Finder, Added
    trunk, trainer = "resnet18", "edge_secl.methods.secl.finding"
    large_pictures, plain_nodes = True, False

    next_steps = (
        Step("See what it finds in a photo", "predict PHOTO --task {task} --draw boxes"),
        Step("Test it on other photos", "eval {images} --name {task}"),
        Step("Pass or fail by the count", "tune --name {task} --expect CLASS=NUMBER"),
    )

    wanted_size = staticmethod(fitting.wanted_size)
    outline = staticmethod(fitting.outline)
    course = staticmethod(fitting.prepared)
    fit = staticmethod(fitting.fit)
    lesson_label = staticmethod(teaching.label)
    lesson = staticmethod(teaching.lesson)
    taught = staticmethod(teaching.taught)
    mistakes = staticmethod(teaching.mistakes)
    harm = staticmethod(teaching.harm)
    remarks = staticmethod(teaching.remarks)
    merged = staticmethod(teaching.merged)
    renamed = joined = staticmethod(editing.relabelled)
    forgetting = staticmethod(editing.forgetting)
    add_outputs = staticmethod(nodes.add_outputs)

    def to_learn(self, listing: Listing, settings: Settings) -> Listing:
        if settings.flip or settings.vary:
            raise InputError("A task of objects always learns turned and relit copies. Leave out --flip and --vary.")
        if settings.head == "gaussian":
            raise InputError("A task of objects always trains layers of its own. Leave --head out.")
        return listing

    def as_seen(self, sample: Sample, seen: Box, picture: Size) -> Sample:
        return replace(sample, truth=within(marks_of(sample), seen, picture))

    def in_view(self, model: Model, part: Size | None, resized: Callable[[Size], Model]) -> Model:
        if model.trunk.family != "resnet" or not model.trunk.fingerprint:
            raise InputError(f"A task of objects needs a pretrained ResNet, not {model.trunk.name}. Leave --trunk out.")
        return resized(part or sizes.on_grid(*model.view.framing.size))

    def maps(self, model: Model) -> tuple[str, ...]:
        return model.trunk.outputs

    def lesson_maps(self, task: Task) -> tuple[str, ...]:
        return finder_of(task).sources

    def fitting_bytes(self, model: Model, pictures: int, lesson: bool) -> int:
        """A few pictures' maps in single precision, and each cell's likeness to each correction."""
        width, height = model.view.framing.size
        return (30 << 20) + width * height * (100 + 250 * min(pictures, 4) * lesson)

    def origin(self, task: Task) -> str:
        return parameters_digest(weights(finder_of(task).blocks[0].layers))

    def said(self, answer: Prediction) -> str:
        assert isinstance(answer, answers.ObjectsPrediction)
        return teaching.in_words(answer.counts)

    def marks(self, task: Task) -> Sequence[float]:
        return [MARK] * len(task.classes)

    def weights(self, task: Task) -> list[Any]:
        return [
            [weights(_layers(x)), x.mark, x.slope, [[own.keys, own.reach, own.says] for own in x.corrections]]
            for x in finder_of(task).blocks
        ]

    def rules(self, task: Task) -> list[Any]:
        blocks = finder_of(task).blocks
        ids: dict[str | None, int] = {name: class_id for class_id, name in enumerate(task.classes)}
        return [finder_of(task).sources, [[vars(x.decoding), list(map(ids.get, x.labels))] for x in blocks]]

    def describe(self, task: Task) -> dict[str, Any]:
        return {key: answers.output_named(task, key) for key in answers.KEYS} | {"marks": self.marks(task)}

    def figures(self, task: Task, data: Dataset | None) -> dict[str, Any]:
        measured = task.record.validation
        return {"measured_on": measured["images"], "found": dict(measured)}

    def status(self, task: Task) -> dict[str, Any]:
        return {"description": "Finds and counts objects", "validated": _in_words(task.record.validation)}

    def tell_learned(self, result: Entry) -> Text:
        found = result["found"]
        text: Text = [
            f"Learned {result['task']} from {result['images']['train']} pictures. It finds: {listed(result['classes'])}"
        ]
        if not found["objects"]:
            return [*text, "  Finds     not measured: there were too few pictures to hold any back for a test"]
        tested = f"the {found['objects']} objects in {result['measured_on']} pictures that were held back for a test"
        return [
            *text,
            f"  Finds     {percent(found['recall'])} of {tested}",
            f"  Counts    are off by {percent(found['count_error'])} of the true number",
        ]

    def tell_extended(self, result: Entry) -> Text:
        images, right = result["lesson"]["images"], result["lesson"]["right"]
        return [
            f"Extended {result['task']} with {number_of(images, 'picture')}. It now finds: {listed(result['classes'])}",
            f"  Right     in {right} of those {images}, it finds the new classes without a mistake",
            "  The classes that it had before are found exactly as they were.",
        ]


def _layers(block: Block) -> list[Layer]:
    return [*block.layers, block.head, *filter(None, [block.looks])]


def _in_words(measured: Entry) -> str:
    if not measured["objects"]:
        return "not measured"
    return f"finds {percent(measured['recall'])} of the objects; counts are off by {percent(measured['count_error'])}"


KIND = Objects()
