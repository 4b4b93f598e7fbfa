"""The SECL paper's experiments on SECL alone, one command each. All train with flips, on one thread.

Each run is a file in `--results`. A run whose file is there with the same options is not run again, so a stopped
command goes on where it was. `secl_comparison` has the rivals.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edge_secl.cli.output import print_table
from tools.experiments import plots, secl_stream
from tools.measure import average_accuracy, forgetting, task_folders, write_results

Run = dict[str, Any]
LONG, SHORT = "cifar100", "cifar100-short"
SMALL_SOFT = {"trunk": "cnn-small", "method": "secl-soft", "epochs": 6}


@dataclass(frozen=True)
class Lab:
    streams: Path
    results: Path
    plots: Path
    work: Path

    def run(self, name: str, stream: str, **options: Any) -> Run:
        """`options` are `learn`'s."""
        path = self.results / f"{name}.json"
        asked = {"stream": stream, "options": options}
        if path.exists() and asked.items() <= (found := json.loads(path.read_text())).items():
            return found
        import torch

        torch.set_num_threads(1)
        print(name, file=sys.stderr)
        folders = task_folders(self.streams / stream)
        run = secl_stream.run_stream(folders, {"flip": True, **options}, self.work / name)
        shutil.rmtree(self.work / name)
        matrix = run["accuracy_matrix"]
        scores = {"average_accuracy": average_accuracy(matrix), "forgetting": forgetting(matrix)}
        write_results(path, asked | scores | run)
        return json.loads(path.read_text())


def filters(lab: Lab) -> dict[str, Run]:
    """Fig. 2: important filters by task."""
    run = lab.run("cifar100-secl", LONG, trunk="cnn", epochs=20)
    plots.filters(run["tasks"], lab.plots / "secl-filters.png")
    return {"secl": run}


def expansion(lab: Lab) -> dict[str, Run]:
    """Fig. 6: the small network with and without expansion."""
    runs = {
        "expanding": lab.run("small-expanding", LONG, trunk="cnn-small", epochs=6),
        "fixed": lab.run("small-fixed", LONG, trunk="cnn-small", epochs=6, tau=2),
    }
    plots.curves(
        {LONG: {name: [run["accuracy_matrix"]] for name, run in runs.items()}}, lab.plots / "secl-expansion.png"
    )
    return runs


def ablation(lab: Lab) -> dict[str, Run]:
    """Table 1: secl-soft with one or two penalties off. Without λp the schedule prunes nothing either."""
    off: dict[str, Run] = {"s": {"lambda_s": 0}, "p": {"lambda_p": 0, "prune": 0}, "e": {"lambda_e": 0}}
    runs = {}
    for on in ("spe", "sp", "pe", "se", "e", "s", "p"):
        options: Run = SMALL_SOFT | {key: value for term in off if term not in on for key, value in off[term].items()}
        runs[" ".join(f"λ{term}" for term in on)] = lab.run(f"ablation/{on}", SHORT, **options)
    return runs


EXPERIMENTS: dict[str, Callable[[Lab], dict[str, Run]]] = {
    each.__name__: each for each in (filters, expansion, ablation)
}


def main() -> None:
    listed = "\n".join(f"  {name:10} {each.__doc__}" for name, each in EXPERIMENTS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listed, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("streams", type=Path, help=f"the folder that holds {LONG}/ and {SHORT}/")
    parser.add_argument("--results", type=Path, default=Path("results/secl"))
    parser.add_argument("--plots", type=Path, default=Path(".secl-experiments"))
    parser.add_argument("--work", type=Path, default=Path(".secl-experiments"), help="for unfinished runs")
    args = parser.parse_args()
    runs = EXPERIMENTS[args.experiment](Lab(args.streams, args.results, args.plots, args.work))
    print_table(
        ("Run", "Accuracy", "Forgetting", "Filters kept", "CPU seconds"),
        (
            (
                name,
                f"{100 * run['average_accuracy']:.1f}",
                f"{run['forgetting']:.3f}",
                sum(run["tasks"][-1]["important"]),
                f"{run['cpu_seconds']:.0f}",
            )
            for name, run in runs.items()
        ),
    )


if __name__ == "__main__":
    main()
