"""What `learn` prints: first what the user can rely on, then what to do next, and the details only if asked."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edge_secl.cli.output import print_table, say, show
from edge_secl.core.framing import Region, Size
from edge_secl.core.text import LISTED, Step
from edge_secl.kinds.kind import kind_named
from edge_secl.learning.results import DryRun, Learned


def print_learned(result: Learned, tests: Sequence[str], store: Path | None, verbose: bool) -> None:
    """`tests` are the options with which `eval` would read images that the task has not learned."""
    kind = kind_named(result.kind)
    steps = kind.next_steps
    if result.lesson:
        show(kind.tell_extended(vars(result)))
        say("  How well it does on other pictures was not measured again.")
        steps = (
            Step("Test it on other photos", "eval {images} --name {task}"),
            Step("Take this change back", f"undo {result.lesson['id']}"),
        )
    else:
        show(kind.tell_learned(vars(result)))

    say("\nNext:")
    width, where = max(len(step.purpose) for step in steps), ["--store", str(store)] if store else []
    for purpose, command in steps:
        words = command.format(task=shlex.quote(result.task), images=shlex.join(tests))
        say(f"  {purpose:{width}}  edge-secl {words} {shlex.join(where)}".rstrip())

    energy = f", {result.energy_joules:.0f} J" if result.energy_joules else ""
    say(f"\nSaved as version {result.version} of {result.store}, which holds no picture.")
    say(f"It took {result.seconds:.1f} s{energy} and {result.peak_mib:.0f} MiB of memory.")
    if verbose:
        say(f"  Sees      {_sees(result.view)}")
        say(f"  Filters   {_filters(result)}")
        say(f"  Ran on    {_where(result.plan)}, with a memory budget of {result.plan['budget_mib']:.0f} MiB")
        say(f"  Model     {result.store}/{result.file}")


def print_dry_run(result: DryRun, preview: Path | None) -> None:
    kind, plan = kind_named(result.kind), result.plan
    say(f"Task {result.task}, read as: {result.layout}\n")
    splits = ("train", "val", "test")
    rows = ((name, *(row[split] for split in splits)) for name, row in result.counts.items())
    print_table(("Boxes of" if kind.counts else "Class", *splits), rows)
    say("\nIt learns from train, and checks itself on val, or on part of train if val is empty. test is for `eval`.")
    if result.duplicates:
        say(f"\n{len(result.duplicates)} sets of duplicates or near-duplicates:")
        for group in result.duplicates[:LISTED]:
            say("  " + ", ".join(group[:4]) + (f" and {len(group) - 4} more" if len(group) > 4 else ""))
    if result.view["outputs"]:
        _print_outputs(result.view)
    work = {"block": "train a few layers of the task's own", "network": "train the whole network", "nothing": kind.work}
    passes = f", in up to {plan['epochs']} passes over the images, {plan['batch']} at a time"
    say(f"\nPlan: {work[plan['trains']]}{passes if plan['trains'] != 'nothing' else ''}")
    say(f"  Sees    {_sees(result.view)}")
    if cell := result.cell:
        covered = f"{cell['width']:g} × {cell['height']:g}"
        say(f"  Detail  it judges cells of {covered} of the camera's pixels, and may miss a much smaller flaw")
    say(f"  Runs on {_where(plan)}")
    say(f"  Memory  at most {plan['peak_mib']} MiB, of a budget of {plan['budget_mib']:.0f} MiB")
    say(f"  Time    about {plan['seconds']:.0f} s with {plan['threads']} desktop-class cores")
    say(f"  Disk    {plan['disk_mib']} MiB while it learns")
    say("\nNothing was changed.")
    if preview:
        say(f"What the model will see is drawn in {preview}.")
    else:
        say("To see the pictures and labels as they were read, add --preview preview.png.")


def _sees(view: dict[str, Any]) -> str:
    seen = "the whole picture"
    if region := view["region"] and Region(**view["region"]):
        seen = f"the region {region.drawn} of {region.picture_width} × {region.picture_height}"
    precision = ", int8" if view["precision"] == "int8" else ""
    varied = f", allowing for {', '.join(view['vary'])}" if view["vary"] else ""
    return f"{seen}, through {view['trunk']} at {Size(view['width'], view['height'])} px{precision}{varied}"


def _filters(result: Learned) -> str:
    trained, kept = result.filters["trained"], result.filters["kept"]
    if not trained:
        return "none were trained: the task answers from what the pretrained network sees"
    if result.head == "gaussian":
        return f"{trained} were trained and dropped again, because the task was clearly more accurate without them"
    room = "; room was made for more" if result.expanded else ""
    return f"{trained} pattern detectors were trained for this task, {trained - kept} pruned and {kept} kept{room}"


def _where(plan: dict[str, Any]) -> str:
    if plan["frozen_on"] == "onnxruntime-cuda" and plan["device"] == "cpu":
        return "cpu, with the pretrained network on cuda"
    return plan["device"]


def _print_outputs(view: dict[str, Any]) -> None:
    mean, std = (",".join(f"{value:g}" for value in view[key]) for key in ("mean", "std"))
    say(f"\n{view['trunk']} is given pixels with --trunk-mean {mean} --trunk-std {std}.")
    say("The task reads these of its outputs, which --trunk-outputs can change:")
    rows = ((x["name"], " × ".join(map(str, x["shape"])), "yes" if x["block"] else "") for x in view["outputs"])
    print_table(("Output", "Shape", "Feeds the trained layers"), rows)
