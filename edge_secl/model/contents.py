"""What one version of a store holds: a model for each view."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from edge_secl.core.names import task_index
from edge_secl.model.structure import FIRST_FILE, Model, Task


@dataclass(frozen=True)
class Contents:
    """The models of one version.

    Change it through its methods, which mark the ONNX files that must be written again.
    """

    models: tuple[Model, ...] = ()  # the first is that of model.onnx, and the only one that may have no task
    order: tuple[str, ...] = ()  # the tasks' names, as they were learned
    version: int = 0

    @property
    def method(self) -> str:
        return self.models[0].method

    @property
    def tasks(self) -> tuple[Task, ...]:
        by_name = {task.name: task for model in self.models for task in model.tasks}
        return tuple(by_name[name] for name in self.order)

    def task(self, name: str) -> Task:
        return self.tasks[task_index(list(self.order), name)]

    def model_of(self, name: str) -> Model:
        task = self.task(name)
        return next(model for model in self.models if task in model.tasks)

    def with_task(self, task: Task) -> "Contents":
        """Put `task` in the place of the one with its name."""
        return self.with_model(self.model_of(task.name).with_task(task))

    def with_model(self, model: Model) -> "Contents":
        """Put `model` in the place of the one with its file. One with no file is a new view.

        A task that another model has too moves from that one.
        """
        names = [task.name for task in model.tasks]
        others = tuple(old for old in self.models if old.file != model.file)
        others = tuple(_keeping(old, lambda task: task.name not in names) for old in others)
        if not model.file and not any(old.tasks for old in others):
            model, others = replace(model, file=FIRST_FILE), ()
        places = [old.file for old in self.models] or [FIRST_FILE]
        models = sorted((*others, replace(model, version=0)), key=lambda m: [*places, model.file].index(m.file))
        return self._holding(models, (*self.order, *names))

    def with_each(self, change: Callable[[Task], Task | None], same_answers: bool = False) -> "Contents":
        """With every task changed; one that becomes None goes. With `same_answers`, no ONNX file is written again."""
        models = []
        for model in self.models:
            tasks = tuple(filter(None, map(change, model.tasks)))
            if tasks != model.tasks:
                model = replace(model, tasks=tasks, version=model.version if same_answers else 0).drop_unused_layers()
            models.append(model)
        return self._holding(models, self.order)

    def without(self, output: str) -> "Contents":
        """Without the task that has this output, whatever it is called."""
        return self.with_each(lambda task: None if task.output == output else task)

    def renamed(self, old: str, new: str) -> "Contents":
        model = self.model_of(old)
        tasks = tuple(replace(task, name=new) if task.name == old else task for task in model.tasks)
        order = tuple(new if name == old else name for name in self.order)
        return replace(self, order=order).with_model(replace(model, tasks=tasks))

    def _holding(self, models: list[Model], order: tuple[str, ...]) -> "Contents":
        kept = tuple(model for model in models if model.tasks or model.file == FIRST_FILE)
        present = {task.name for model in kept for task in model.tasks}
        return replace(self, models=kept, order=tuple(name for name in dict.fromkeys(order) if name in present))


def _keeping(model: Model, wanted: Callable[[Task], bool]) -> Model:
    tasks = tuple(filter(wanted, model.tasks))
    return model if tasks == model.tasks else replace(model, tasks=tasks, version=0).drop_unused_layers()
