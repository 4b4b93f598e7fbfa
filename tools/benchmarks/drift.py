"""How soon the drift monitor notices a change, and whether it keeps quiet without one.

python -m tools.benchmarks.drift WORK TASK_DIR... [--as-classes DEFECT_DIR]...

Each task is learned into a store of its own in WORK, unless `second_day` has left one there. Each test picture is
answered once, plain and with twice that benchmark's drift. The station's monitor gets the answers in random orders.
"""

import argparse
import logging
import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import edge_secl
from edge_secl.data.labels.listing import list_task
from edge_secl.kinds.answers import Prediction, Question
from edge_secl.station.drift.monitor import DriftMonitor
from edge_secl.station.drift.parts import Look
from tools.benchmarks.second_day import as_classes, drifted
from tools.measure import write_results

RUNS, QUIET, BEFORE, WITHIN = 10, 2000, 200, 100  # random orders; and parts, in the three stretches of one
Seen = tuple[Prediction, Look]


def answered(folder: Path, work: Path, most: int) -> dict[str, Any]:
    """The task's entry, and what is seen of up to `most` good, drifted and bad test pictures."""
    store, saved = work / "stores" / folder.name, work / f"{folder.name}.pickle"
    if not saved.exists():
        if not store.exists():
            store.parent.mkdir(exist_ok=True)
            edge_secl.learn(folder, store)
        predictor = edge_secl.Predictor(store, threads=1)
        tests = [sample for sample in list_task(folder).samples if sample.split == "test"]
        tests = [tests[i] for i in np.random.default_rng(0).permutation(len(tests))]
        inspects = any(sample.label == "good" for sample in tests)
        good = [x.source for x in tests if x.label == "good" or not inspects][:most]
        bad = [x.source for x in tests if x.label != "good" and inspects][: most // 10]

        def seen(picture: Any) -> Seen:
            ((answer, crop),) = predictor.examine(picture, [Question(folder.name)])
            return answer, Look.of(crop.pixels)

        found = {"good": list(map(seen, good)), "bad": list(map(seen, bad))}
        found["drifted"] = [seen(drifted(Path(str(path)), times=2)) for path in good]
        saved.write_bytes(pickle.dumps(found | {"entry": predictor.entries[folder.name]}))
    return pickle.loads(saved.read_bytes())


def states(monitor: DriftMonitor, pool: Sequence[Seen], parts: int, random: np.random.Generator) -> list[str]:
    """After each of so many parts, drawn with replacement."""
    found: list[str] = []
    for i in random.integers(len(pool), size=parts):
        monitor.observe(*pool[i])
        found.append(monitor.reports()[0].state)
    return found


def parts_until(state: str, found: list[str]) -> int | None:
    return found.index(state) + 1 if state in found else None


def replayed(entry: dict[str, Any], pools: dict[str, Any], runs: int) -> dict[str, Any]:
    entries, rows = {entry["name"]: entry}, []
    for seed in range(runs):
        random = np.random.default_rng(seed)
        line, restarted, other = (DriftMonitor(lambda: entries) for _ in range(3))
        row = {
            "false_alarm": bool({"drift", "bad_parts"} & set(states(line, pools["good"], QUIET, random))),
            "noticed_after": parts_until("drift", states(line, pools["drifted"], WITHIN, random)),
            "cleared_after": parts_until("steady", states(line, pools["good"], BEFORE, random)),
            "noticed_from_the_start": parts_until("drift", states(restarted, pools["drifted"], WITHIN, random)),
        }
        if pools["bad"]:
            states(other, pools["good"], BEFORE, random)
            row["bad_taken_for_drift"] = "drift" in states(other, pools["bad"], WITHIN, random)
        rows.append(row)
    return {key: _summary([row[key] for row in rows]) for key in rows[0]}


def _summary(values: list[Any]) -> Any:
    """Of yes and no, the runs with a yes. Of counts, the worst; None if a run never got there."""
    return sum(values) if isinstance(values[0], bool) else None if None in values else max(values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", type=Path)
    parser.add_argument("tasks", nargs="*", type=Path, metavar="TASK_DIR")
    parser.add_argument("--as-classes", action="append", type=Path, default=[], metavar="DEFECT_DIR")
    parser.add_argument("--pictures", type=int, default=300, help="the most test pictures of a task")
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    logging.getLogger("edge_secl.station.drift").setLevel(logging.ERROR)
    rows = {}
    for folder in [*args.tasks, *(as_classes(folder, args.work) for folder in args.as_classes)]:
        pools = answered(folder, args.work, args.pictures)
        row = {"kind": pools["entry"]["kind"], "good_pictures": len(pools["good"])}
        row |= replayed(pools["entry"], pools, args.runs)
        rows[folder.name] = row | {"as_an_old_task": replayed(pools["entry"] | {"usual": {}}, pools, 1)}
        print(folder.name, rows[folder.name], flush=True)
    write_results(args.out, {"runs": args.runs, "tasks": rows})


if __name__ == "__main__":
    main()
