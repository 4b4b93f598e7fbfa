"""The experiments of the SECL paper, one command each. All train with flips, on one thread.

Each run is a file in `--results`. A run whose file is there with the same options is not run again, so a stopped
command goes on where it was, and the experiments share their runs. Peers need the `peers` extra.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any
from unittest.mock import patch

from edge_secl.cli.output import print_table
from edge_secl.settings import Settings
from tools.experiments import secl_plots, secl_stream
from tools.measure import average_accuracy, forgetting, task_folders, write_results

Run = dict[str, Any]
LONG, SHORT = "cifar100", "cifar100-short"
SMALL_SOFT = {"trunk": "cnn-small", "method": "secl-soft", "epochs": 6}
PEER_STRENGTHS = {"naive": (0,), "ewc": (100, 3000, 100_000), "lwf": (1, 5)}


@dataclass(frozen=True)
class Lab:
    streams: Path
    results: Path
    plots: Path
    work: Path

    def run(self, name: str, stream: str, *, tasks: int | None = None, test: bool = True, **options: Any) -> Run:
        """`options` are `learn`'s or a peer's. `without` names a proximal step of `sparsity` to leave out."""
        path = self.results / f"{name}.json"
        asked = {"stream": stream, "first_tasks": tasks, "split": "test" if test else "validation", "options": options}
        if path.exists() and asked.items() <= (found := json.loads(path.read_text())).items():
            return found
        import torch

        torch.set_num_threads(1)
        print(name, file=sys.stderr)
        folders = task_folders(self.streams / stream)[:tasks]
        if "peer" in options:
            from tools.experiments import secl_peers

            run = secl_peers.run_stream(folders, options, test)
        else:
            given = {"flip": True, **options}
            with ExitStack() as patches:
                if step := given.pop("without", None):
                    patches.enter_context(patch(f"edge_secl.methods.secl.sparsity.{step}", lambda theta, _: theta))
                run = secl_stream.run_stream(folders, given, test, self.work / name)
            shutil.rmtree(self.work / name)
        matrix = run["accuracy_matrix"]
        scores = {"average_accuracy": average_accuracy(matrix), "forgetting": forgetting(matrix)}
        write_results(path, asked | scores | run)
        return json.loads(path.read_text())

    def long(self) -> Run:
        return self.run("cifar100-secl", LONG, trunk="cnn", epochs=20)

    def short(self, name: str, **options: Any) -> Run:
        return self.run(f"short-{name}", SHORT, trunk="cnn", epochs=10, **options)

    def peer(self, peer: str) -> Run:
        """With the options that scored best on validation, in a search on the small network and three tasks."""
        if (finished := self.results / f"short-{peer}.json").exists():
            return json.loads(finished.read_text())
        search, searched = replace(self, results=self.work), []  # no page cites the search, so it stays out of results
        for strength, still in product(PEER_STRENGTHS[peer], (False, True)):
            options = {"peer": peer, "strength": strength, "still": still, "rate": 3e-3}
            name = f"search/{peer}-{strength}-{'still' if still else 'live'}"
            found = search.run(name, SHORT, tasks=3, test=False, trunk="cnn-small", epochs=4, **options)
            searched.append((found["average_accuracy"], options))
        return self.short(peer, **max(searched, key=lambda pair: pair[0])[1])

    def methods(self) -> dict[str, Run]:
        return {
            "secl": self.short("secl"),
            "secl-soft": self.short("secl-soft", method="secl-soft"),
            "EWC": self.peer("ewc"),
            "LwF": self.peer("lwf"),
            "naive": self.peer("naive"),
            "separate networks": self.short("separate", peer="separate", still=False, rate=3e-3),
        }


def filters(lab: Lab) -> dict[str, Run]:
    """Fig. 2: important filters by task."""
    secl_plots.filters(lab.long(), lab.plots / "secl-filters.png")
    return {"secl": lab.long()}


def retention(lab: Lab) -> dict[str, Run]:
    """Fig. 4: the first task's accuracy as later ones are learned."""
    secl_plots.curves(runs := lab.methods(), lambda row: row[0], "First task", lab.plots / "secl-retention.png")
    return runs


def accuracy(lab: Lab) -> dict[str, Run]:
    """Fig. 5: average accuracy."""
    secl_plots.curves(runs := lab.methods(), mean, "Average", lab.plots / "secl-accuracy.png")
    return runs


def expansion(lab: Lab) -> dict[str, Run]:
    """Fig. 6: the small network with and without expansion."""
    runs = {
        "expanding": lab.run("small-expanding", LONG, trunk="cnn-small", epochs=6),
        "fixed": lab.run("small-fixed", LONG, trunk="cnn-small", epochs=6, tau=2),
    }
    secl_plots.curves(runs, mean, "Average", lab.plots / "secl-expansion.png")
    return runs


def ablation(lab: Lab) -> dict[str, Run]:
    """Table 1: secl-soft with one or two penalties off. Without λp the schedule prunes nothing either."""
    off: dict[str, Run] = {"s": {"lambda_s": 0}, "p": {"lambda_p": 0, "prune": 0}, "e": {"lambda_e": 0}}
    runs = {}
    for on in ("spe", "sp", "pe", "se", "e", "s", "p"):
        options: Run = SMALL_SOFT | {key: value for term in off if term not in on for key, value in off[term].items()}
        runs[" ".join(f"λ{term}" for term in on)] = lab.run(f"ablation/{on}", SHORT, **options)
    return runs


def pruning(lab: Lab) -> dict[str, Run]:
    """What pruning costs the first task."""
    whole = lab.run("first-unpruned", LONG, tasks=1, trunk="cnn", epochs=20, prune=0, lambda_p=0)
    long = lab.long()
    first = {"average_accuracy": long["accuracy_matrix"][0][0], "forgetting": 0.0, "tasks": long["tasks"][:1]}
    return {"unpruned": whole, "pruned": first | {"cpu_seconds": long["tasks"][0]["cpu_seconds"]}}


def sparsity(lab: Lab) -> dict[str, Run]:
    """secl-soft's λp on validation, and each of its two terms left out."""
    grid: dict[str, Run] = {str(value): {"lambda_p": value} for value in (0, 0.2, 1, 3)}
    for term in ("group", "exclusive"):
        grid[f"{Settings.lambda_p}-no-{term}"] = {"lambda_p": Settings.lambda_p, "without": f"{term}_step"}
    shared: Run = SMALL_SOFT | {"tasks": 3, "test": False}
    return {
        f"λp {name}": lab.run(f"sparsity/lambda-p-{name}", SHORT, **shared, **given) for name, given in grid.items()
    }


EXPERIMENTS: dict[str, Callable[[Lab], dict[str, Run]]] = {
    each.__name__: each for each in (filters, retention, accuracy, expansion, ablation, pruning, sparsity)
}


def main() -> None:
    listed = "\n".join(f"  {name:10} {each.__doc__}" for name, each in EXPERIMENTS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listed, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("streams", type=Path, help=f"the folder that holds {LONG}/ and {SHORT}/")
    parser.add_argument("--results", type=Path, default=Path("results/secl"))
    parser.add_argument("--plots", type=Path, default=Path("docs/img"))
    parser.add_argument("--work", type=Path, default=Path(".secl-experiments"), help="for searches and unfinished runs")
    args = parser.parse_args()
    runs = EXPERIMENTS[args.experiment](Lab(args.streams, args.results, args.plots, args.work))
    print_table(
        ("Run", "Accuracy", "Forgetting", "Filters kept", "CPU seconds"),
        (
            (
                name,
                f"{100 * run['average_accuracy']:.1f}",
                f"{run['forgetting']:.3f}",
                sum(run["tasks"][-1]["important"]) if "tasks" in run else "-",
                f"{run['cpu_seconds']:.0f}",
            )
            for name, run in runs.items()
        ),
    )


if __name__ == "__main__":
    main()
