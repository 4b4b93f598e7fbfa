"""The model and the capture folder, put together as the callables that `firmware_bridge` takes."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from edge_secl.core.names import normal_name
from edge_secl.station.serial.captures import Captures, folder_name
from edge_secl.station.serial.learner import CaptureLearner
from edge_secl.station.serial.model import LiveModel, refusing
from edge_secl.store import Store
from firmware_bridge.host import Device
from firmware_bridge.messages import Code


@contextmanager
def open_device(
    path: Path, task: str | None, captures: Path | None, limit: int, learn_options: Sequence[str] = ()
) -> Iterator[Device]:
    """With a capture folder, neither the store nor `task` need exist yet: the board can teach them."""
    with ExitStack() as stack:
        # A stack of its own, since the model may be opened late and must still outlast the learner.
        model, learner = LiveModel(path, stack.enter_context(ExitStack())), None
        if captures is None:
            if not path.is_file():
                Store(path).require()
            model.having(task)
        else:
            model.current()
            folder = stack.enter_context(closing(Captures(captures, limit)))
            learner = stack.enter_context(closing(CaptureLearner(folder, Store(path), model, learn_options)))

        def admit(task: str | None, label: str | None) -> None:
            if label is None:
                with refusing(Code.NO_TASK):
                    model.having(task)
            else:
                folder_name(task, "task")
                folder_name(label, "label")

        yield Device(model.classify, model.describe, learner, admit, task and normal_name(task))
