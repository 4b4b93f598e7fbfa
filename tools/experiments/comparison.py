"""Several methods on one stream: the same small search on validation for each, and then several seeds on test.

Each run is added to the results file as it ends, and one that is there already is not run again.
"""

import argparse
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from tools.measure import average_accuracy, write_results

Result = dict[str, Any]  # with an `accuracy_matrix`, whose row t is scored after learning task t
NOT_THE_SETUP = ("methods", "seeds", "out")


@dataclass(frozen=True)
class Method:
    run: Callable[..., Result]  # of a stream, and of a strength if it has any to try
    strengths: tuple[float, ...] = ()


def add_options(parser: argparse.ArgumentParser, methods: Mapping[str, Method]) -> None:
    def known(word: str) -> str:
        if word.partition(":")[0] not in methods:
            raise argparse.ArgumentTypeError(f"there is no method {word}; choose from {', '.join(methods)}")
        return word

    parser.add_argument("stream", type=Path, help="a folder of two or more tasks, learned in name order")
    parser.add_argument("--tasks", type=int, help="only the first so many")
    parser.add_argument("--images", type=int, help="only so many training images a class")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", type=known, nargs="+", default=list(methods), help="ewc:100 skips the search")
    parser.add_argument("--out", type=Path, default=Path("comparison.json"))


def compare(
    args: argparse.Namespace, methods: Mapping[str, Method], stream: Callable[[int, bool], Any]
) -> dict[str, list[Result]]:
    """Each method's runs, by seed. `stream` is given a seed, and whether to score on test images."""
    setup = {key: value for key, value in vars(args).items() if key not in NOT_THE_SETUP} | {"stream": args.stream.name}
    saved = json.loads(args.out.read_text()) if args.out.exists() else {"setup": setup, "methods": {}}
    if saved.get("setup") != setup:
        raise SystemExit(f"{args.out} holds runs with other settings. Give another --out.")

    def done(name: str, strength: float | None, seed: int, test: bool) -> Result:
        result = methods[name].run(stream(seed, test), *(() if strength is None else (strength,)))
        score = 100 * average_accuracy(result["accuracy_matrix"])
        print(
            f"{name}, strength {strength}, seed {seed}, {'test' if test else 'validation'}: {score:.1f}",
            file=sys.stderr,
        )
        return result

    def save() -> None:
        write_results(args.out, {key: saved[key] for key in ("setup", "methods")})

    for seed in range(args.seeds):
        for name, _, given in (word.partition(":") for word in args.methods):
            entry = saved["methods"].setdefault(name, {"search": {}, "runs": []})
            strength = float(given) if given else None
            if methods[name].strengths and not given:
                for untried in (x for x in methods[name].strengths if str(x) not in entry["search"]):
                    entry["search"][str(untried)] = average_accuracy(done(name, untried, 0, False)["accuracy_matrix"])
                    save()
                strength = float(max(entry["search"], key=entry["search"].get))
            if seed == len(entry["runs"]):
                entry["runs"].append({"strength": strength} | done(name, strength, seed, True))
                save()
    return {name: entry["runs"] for name, entry in saved["methods"].items() if entry["runs"]}


def spread(values: Sequence[float]) -> str:
    """In points: the mean, and the standard deviation over seeds."""
    return f"{100 * mean(values):.1f}" + (f" ± {100 * stdev(values):.1f}" if len(values) > 1 else "")
