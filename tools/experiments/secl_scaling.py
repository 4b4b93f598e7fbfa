"""Whether a late task costs more than an early one, under `--trunk cnn --flip`.

The stream's last task is learned in its own place and, so that sizes are equal, as the second and the third task. Each
`learn` and `predict --task` is a process of its own; the three places take turns, and the best of the rounds counts.
"""

import argparse
import resource
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import edge_secl
from edge_secl.cli.output import print_table
from edge_secl.store import Store
from tools.measure import EDGE_SECL, measure, task_folders, write_results


def cost(*words: object) -> dict[str, float]:
    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, run = cpu_seconds(), measure([*EDGE_SECL, *words], 0.03)
    return {"cpu_seconds": cpu_seconds() - before, "peak_mib": run.peak_mib}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stream", type=Path, help="a folder of four task folders or more, each with a test split")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results/secl/scaling.json"))
    args = parser.parse_args()
    *earlier, last = task_folders(args.stream)
    if len(earlier) < 3:
        raise SystemExit(f"{args.stream} has {len(earlier) + 1} tasks. A late one needs a stream of four or more.")
    import_module("torch")  # so that the tasks that are not measured train in this process
    best: dict[int, dict[str, float]] = {place: {} for place in (2, 3, len(earlier) + 1)}
    with tempfile.TemporaryDirectory(dir=".", prefix=".benchmark-") as scratch:
        store, trial = Path(scratch, "store"), Path(scratch, "trial")
        for count, folder in enumerate(earlier, 1):
            edge_secl.learn(folder, store, trunk="cnn", flip=True, epochs=args.epochs, device="cpu")
            print(f"  {count} {folder.name}", file=sys.stderr)
            if count + 1 in best:
                shutil.copytree(store, Path(scratch, str(count + 1)))
        blocks = sum(task.record.head == "block" for task in Store(store).load().tasks)
        commands = {
            "learn": ("--task-dir", last, "--flip", "--epochs", args.epochs, "--device", "cpu"),
            "predict": (last / "test", "--task", last.name),
        }
        for place in list(best) * args.rounds:
            shutil.copytree(Path(scratch, str(place)), trial)
            for verb, words in commands.items():
                for key, value in cost(verb, *words, "--store", trial).items():
                    best[place][f"{verb}_{key}"] = min(value, best[place].get(f"{verb}_{key}", value))
            shutil.rmtree(trial)
    print_table(("As task", *best[2]), ((place, *(f"{v:.2f}" for v in row.values())) for place, row in best.items()))
    settings = {"stream": args.stream.name, "task": last.name, "epochs": args.epochs, "rounds": args.rounds}
    write_results(args.out, settings | {"earlier_tasks_with_a_block": blocks, "as_task": best})


if __name__ == "__main__":
    main()
