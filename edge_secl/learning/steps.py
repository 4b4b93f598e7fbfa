"""The middle of `learn`: extract, train and fit, by the first plan that works."""

from dataclasses import replace

import numpy as np

from edge_secl.device.faults import Crashed, Unusable, is_out_of_memory
from edge_secl.errors import EdgeSeclError
from edge_secl.features.frozen import Features
from edge_secl.kinds.courses import Trained
from edge_secl.kinds.fitting import Fitted, Fitting
from edge_secl.kinds.kind import kind_named
from edge_secl.learning import courses, lessons
from edge_secl.learning.extraction import Extractor
from edge_secl.learning.plan import Plan, Strategy
from edge_secl.learning.run import Run
from edge_secl.learning.training import Trainer, train
from edge_secl.model.structure import Model
from edge_secl.settings import METHODS


def first_that_works(plans: list[Plan], model: Model, run: Run, started: Trainer) -> tuple[Model, Plan, Fitted]:
    """The model with the task in it, the plan that made it, and what was found on the way.

    `started` is the trainer of the first plan, which may be loading already.
    """
    broken: dict[str, str] = {}  # library → why CUDA does not work in it
    notes, meter, left = [], run.meter, list(plans)
    with Extractor(run) as extractor:
        while left := [plan for plan in left if plan.gpu_libraries.isdisjoint(broken)]:
            plan = left.pop(0)
            spare = min(meter.MARGIN, plan.budget - plan.estimate.peak) if left else 0
            meter.margin = max(meter.LEAST_MARGIN, spare)
            trainer = started if plan is plans[0] else Trainer(meter)
            try:
                learned, fitted = _follow(plan, model, run, extractor, trainer)
            except Exception as error:  # onnxruntime's errors share no narrower base
                library = plan.frozen_on.library if meter.phase == "extract" else "torch"
                if is_out_of_memory(error):
                    notes = [f"Memory ran short in the phase `{meter.phase}`, so it went on with a smaller plan."]
                    left = [other for other in left if other is plans[-1] or _may_help(other, plan, meter.phase)]
                elif isinstance(error, Unusable | Crashed) and library in plan.gpu_libraries:
                    broken[library] = f"CUDA does not work in {library} ({str(error).split('. ')[0]})."
                else:
                    raise
            else:
                meter.margin = meter.LEAST_MARGIN
                notes += [f"{why} The CPU was used; run `edge-secl doctor`." for why in broken.values()]
                return learned, plan, replace(fitted, notes=(*notes, *fitted.notes))
    if broken and not notes:
        raise EdgeSeclError(f"{' '.join(broken.values())} Run `edge-secl doctor`, or pass --device cpu.")
    raise meter.shortage()


def _may_help(plan: Plan, failed: Plan, phase: str) -> bool:
    """Smaller batches would not save a fit that ran short, for one."""
    same_way = (plan.strategy, plan.device, plan.frozen_on) == (failed.strategy, failed.device, failed.frozen_on)
    return not same_way or plan.estimate.phases.get(phase, 0) < failed.estimate.phases.get(phase, 1)


def _follow(plan: Plan, model: Model, run: Run, extractor: Extractor, trainer: Trainer) -> tuple[Model, Fitted]:
    if plan.outline:
        return _follow_course(plan, model, run)
    name, data, features, logits = run.task.name, run.dataset, None, None
    kind, checked = kind_named(run.task.kind), run.copies(plan).checked(data.val)
    with trainer:
        if plan.strategy is not Strategy.NETWORK:
            features = extractor.features(model, plan, trainer)
        if plan.strategy is not Strategy.GAUSSIAN:
            run.meter.begin("train")
            model = train(model, plan, run, features, trainer)

    if features is None:  # a whole network, whose features exist only now
        run.meter.begin("validate")
        logits = kind.trained_answers(model, model.task(name), run.copies(plan), checked)
        if not METHODS[model.method].frozen:
            model = kind.calibrated(model, name, logits, data)
            return model, Fitted(model.task(name))
        features = extractor.features(model, plan, trainer)

    run.meter.begin("fit")
    twins = None
    if plan.strategy is Strategy.BLOCK and features.maps:
        rows = np.concatenate([checked, features.twins(features.twinned)])
        logits, twins = np.split(kind.trained_answers(model, model.task(name), features.maps, rows), [len(checked)])
    if run.settings.extend:
        fitted = _extended(model, features, run)
    else:
        task = run.task if logits is None else model.task(name)
        samples = run.listing.samples
        job = Fitting(samples, data, run.pixels, model.trunk, features, logits, run.progress, run.replaced, twins)
        fitted = kind.fit(task, job)
    return model.with_task(fitted.task).drop_unused_layers(), fitted


def _follow_course(plan: Plan, model: Model, run: Run) -> tuple[Model, Fitted]:
    trained = courses.trained(model, plan, run)
    held = np.array(list(trained.course.held), int) if trained.course.held else run.dataset.train[:1]
    data = replace(run.dataset, train=run.dataset.train if run.settings.extend else held[:0])
    whole = replace(run, dataset=replace(data, val=np.setdiff1d(held, data.train)))
    with Extractor(whole) as extractor:
        with Trainer(run.meter) as trainer:
            features = extractor.features(model, replace(plan, strategy=Strategy.GAUSSIAN), trainer)
        run.meter.begin("fit")
        if run.settings.extend:
            fitted = _extended(model, features, run, trained)
        else:
            job = Fitting(run.listing.samples, run.dataset, run.pixels, model.trunk, features, None, run.progress)
            fitted = kind_named(run.task.kind).fit(run.task, replace(job, replaced=run.replaced, course=trained))
    return model.with_task(fitted.task), fitted


def _extended(model: Model, features: Features, run: Run, trained: Trained | None = None) -> Fitted:
    request = lessons.Request(force=run.settings.force, trained=trained)
    taught = lessons.give(model, model.task(run.task.name), run, features, request)
    summary = {"id": taught.lesson.id, "images": len(taught.paths), "right": sum(taught.right)}
    return Fitted(taught.task, tuple(taught.notes), lesson=summary)
