"""Training for a kind that has a `trainer` of its own: its block learns from the cached maps of made-up windows."""

import uuid
from dataclasses import replace

import numpy as np

from edge_secl.core.framing import Size
from edge_secl.kinds.courses import Preparing, Trained
from edge_secl.kinds.kind import kind_named
from edge_secl.learning.extraction import Extractor
from edge_secl.learning.job import CourseJob
from edge_secl.learning.plan import Plan
from edge_secl.learning.run import Run
from edge_secl.learning.training import Trainer
from edge_secl.model.structure import Model


def trained(model: Model, plan: Plan, run: Run) -> Trained:
    kind, outline, framing = kind_named(run.task.kind), plan.outline, model.view.framing
    assert outline and kind.trainer
    shapes = np.array([box.width / box.height for box in run.seen()])
    job = Preparing(outline, run.samples(), run.dataset, run.pixels, framing.size, shapes, run.settings.seed)
    course = kind.course(job)

    # To the frozen pass, the windows are the pictures of a task in a smaller view.
    rows = np.arange(len(course.windows))
    data = replace(run.dataset, labels=np.zeros_like(rows), train=rows, val=rows[:0])
    windows = replace(run, dataset=data, pixels=course.windows)
    view = replace(model.view, framing=replace(framing, size=Size(outline.side, outline.side)))
    with Extractor(windows) as extractor, Trainer(run.meter) as trainer:
        features = extractor.features(replace(model.trunk_alone, view=view), plan, trainer)
        assert features.maps
        run.meter.begin("train")
        name = f"block-{uuid.uuid4().hex[:8]}"  # unlike any other store's, so that blocks can be merged
        how = plan.filters, plan.epochs, plan.batch, plan.device, run.settings, plan.estimate.gpu_bytes.get("train", 0)
        result = trainer.run(CourseJob(kind.trainer, name, course, features.maps, *how), run.progress)
    return Trained(course, plan.filters, result)
