"""One model, one camera, one drift monitor and one teacher, under one memory budget."""

import os
from contextlib import ExitStack

from edge_secl.core.threads import cores
from edge_secl.device.memory import default_budget
from edge_secl.inference.providers import choose_providers
from edge_secl.inference.reloader import Reloader
from edge_secl.station.budget import Budget
from edge_secl.station.drift.monitor import DriftMonitor
from edge_secl.station.limits import Limits
from edge_secl.station.settings import TIMEOUT, Teaching
from edge_secl.store import Store


class Station(ExitStack):
    """Making one loads the model. While entered, it takes up each new version. On exit it closes all added to it."""

    def __init__(
        self,
        store: str | os.PathLike[str] | None,
        source: str | os.PathLike[str] | None = None,
        *,
        provider: str = "auto",
        threads: int | None = None,
        limits: Limits | None = None,
        images: int = 1,
        timeout: float = TIMEOUT,
        played: bool = True,
        frames: bool = False,
        awaited: bool = False,
        teaching: Teaching | None = None,
    ) -> None:
        """`store` may be a lone model.onnx. It need not exist yet if there is `teaching`, or if it is `awaited`.

        Without `limits`, the budget is a share of the free memory. `images` is how many may be in the trunks at once.

        The camera is not opened here, but by the loop. A recording is `played` at its own speed, or else read as fast
        as possible. `frames` says that all of its frames will be answered.
        """
        super().__init__()
        path = Store(store).path
        self.threads, self.providers, self.limits = threads or cores(), choose_providers(provider), limits or Limits()
        self.camera = self.teacher = None
        if source is not None:
            from edge_secl.station.camera import Camera  # PyAV is large

            self.camera = Camera(source, timeout, played)
        # A camera's frame gets all cores, for a quick answer. A file's frames get one each, which is faster overall.
        side_by_side = self.threads if frames and self.camera and not self.camera.source.live else 1
        self.budget = Budget(self.limits, images * side_by_side, 0 if limits else default_budget())
        self.model = Reloader(
            path, self.budget, awaited or bool(teaching), threads=self.threads // side_by_side, providers=self.providers
        )
        # A recording is judged on its own, so that it gives the same result each time.
        place = None if self.camera and self.camera.recorded else f"{path.resolve()} {self.camera and self.camera.name}"
        self.drift = DriftMonitor(lambda: self.model.loaded.entries if self.model.loaded else {}, place)
        if teaching:
            from edge_secl.station.teacher import Teacher

            self.teacher = Teacher(path, teaching, self.model, self.limits)

    def __enter__(self) -> "Station":
        self.enter_context(self.model)
        if self.teacher:
            self.callback(self.teacher.close)
        return self
