"""Run `edge-secl learn ...` or `edge-secl predict ...` and report its memory by phase, planned against measured.

Memory is the summed RSS of the process tree, sampled from outside; only the phases' start times come from the
command. Memory on a GPU is not in RSS: `learn --json` counts it in `peak_mib`.

    python tools/profile_memory.py --out profile learn --task-dir DIR --memory-budget 900MiB
"""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge_secl.cli.output import print_table

if TYPE_CHECKING or __package__:
    from tools.measure import EDGE_SECL, Measured, measure, write_results
else:  # run as a script, which sees its own folder and not the checkout
    from measure import EDGE_SECL, Measured, measure, write_results


def by_phase(run: Measured, starts: list[tuple[str, float]], planned: dict[str, int]) -> list[dict[str, Any]]:
    first, last = run.samples[0][0], run.samples[-1][0]
    ends = [start for _, start in starts[1:]] + [last]
    return [
        {
            "name": name,
            "start": start - first,
            "seconds": end - start,
            "planned_mib": planned.get(name),
            "measured_mib": max((mib for at, mib in run.samples if start <= at <= end), default=None),
        }
        for (name, start), end in zip(starts, ends, strict=True)
    ]


def plot(profile: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*profile["samples"], strict=True), label="measured")
    label = "planned"
    for phase in profile["phases"]:
        start, end = phase["start"], phase["start"] + phase["seconds"]
        axes.axvline(start, color="0.85", linewidth=0.8, zorder=0)
        if phase["seconds"] > 0.015 * profile["seconds"]:
            axes.text(
                (start + end) / 2, 8, phase["name"], rotation=90, ha="center", va="bottom", fontsize=8, color="0.3"
            )
        if phase["planned_mib"]:
            axes.hlines(phase["planned_mib"], start, end, "tab:orange", label=label)
            label = "_planned"
    if profile["budget_mib"] and profile["budget_mib"] < 3 * profile["peak_mib"]:
        axes.axhline(profile["budget_mib"], color="tab:red", linestyle="--", label="budget")
    axes.set(xlabel="seconds", ylabel="MiB, whole process tree", ylim=0, xlim=0)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", default="profile", help="writes OUT.json and OUT.png")
    parser.add_argument("command", choices=("learn", "predict"))
    parser.add_argument("options", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    run = measure([*EDGE_SECL, args.command, "--json", *args.options], interval=0.005)
    told = json.loads(run.output) if args.command == "learn" else {}
    plan, first = told.get("plan", {}), run.samples[0][0]
    starts = [(phase["name"], phase["start"]) for phase in told.get("phases", [])]
    profile: dict[str, Any] = {
        "seconds": run.seconds,
        "peak_mib": run.peak_mib,
        "planned_mib": plan.get("peak_mib"),
        "budget_mib": plan.get("budget_mib"),
        "phases": by_phase(run, [("start" if starts else args.command, first), *starts], plan.get("phases", {})),
        "samples": [(at - first, mib) for at, mib in run.samples],
    }
    whole: dict[str, Any] = {"name": "whole run", "measured_mib": run.peak_mib} | profile
    print_table(
        ("Phase", "Seconds", "Planned MiB", "Measured MiB"),
        (
            (row["name"], f"{row['seconds']:.2f}", row["planned_mib"] or "-", round(row["measured_mib"] or 0) or "-")
            for row in (*profile["phases"], whole)
        ),
    )
    write_results(Path(f"{args.out}.json"), profile)
    plot(profile, Path(f"{args.out}.png"))


if __name__ == "__main__":
    main()
