"""One stream learned by edge-secl in this process, with every task scored after every later one."""

import json
import shutil
import sys
import time
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

import edge_secl
from edge_secl.kinds.classes.nodes import task_logits
from edge_secl.model.structure import weights
from edge_secl.store import Store
from edge_secl.trunks import capacity
from tools.experiments.task_arrays import Images, load_task


def run_stream(folders: list[Path], options: dict[str, Any], work: Path) -> dict[str, Any]:
    """The store and the tasks done so far are kept in `work`, so that a stopped run goes on from there."""
    import_module("torch")  # `learn` then trains in this process, and no task pays for the import
    store, journal = Store(work / "store"), work / "tasks.json"
    tasks = json.loads(journal.read_text()) if journal.exists() else []
    if not tasks:
        shutil.rmtree(work, ignore_errors=True)
    elif len(store.load().tasks) > len(tasks):  # stopped while scoring, so that task's time is lost
        edge_secl.rollback(store=store.path)
    scored: dict[Path, Images] = {}
    for folder in folders[len(tasks) :]:
        started = time.process_time()
        edge_secl.learn(folder, store.path, device="cpu", **options)
        seconds, model = time.process_time() - started, store.load()
        row = []
        for earlier, task in zip(folders, model.tasks, strict=False):
            if earlier not in scored:
                scored[earlier] = load_task(earlier, model.view.framing.size.width, options.get("seed", 0))[1]
            images = scored[earlier]
            logits = task_logits(model, task, images, np.arange(len(images.labels)))
            row.append(float((logits.argmax(1) == images.labels).mean()))
        record = model.tasks[-1].record
        filters = {key: getattr(record, key) for key in ("trained", "kept", "added")}
        totals = {"important": capacity.important(model), "capacity": capacity.capacity(model)}
        taps = (tap.weight for each in model.tasks for head in each.parameters.heads for tap in head.taps)
        size = {"parameters": sum(prod(tensor.shape) for tensor in (*weights(model.layers), *taps))}
        tasks.append({"task": folder.name, "cpu_seconds": seconds, "accuracies": row, **filters, **totals, **size})
        journal.write_text(json.dumps(tasks))
        print(f"  {folder.name}: {seconds:.0f} s, {np.round(row, 3)}, kept {record.kept}", file=sys.stderr)
    return {
        "accuracy_matrix": [task.pop("accuracies") for task in tasks],
        "cpu_seconds": sum(task["cpu_seconds"] for task in tasks),
        "tasks": tasks,
    }
