"""`review`, `tune` and `doctor`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import edge_secl
from edge_secl.cli.options import (
    BudgetOption,
    JsonOption,
    LabelsOption,
    RegionOption,
    StoreOption,
    TaskDirOption,
    VideosOption,
)
from edge_secl.cli.output import print_caveats, print_json, print_table, progress_bars, report, say
from edge_secl.core.text import RANGES, percent_within

LISTED = 20  # suspects in plain output
SheetOption = Annotated[
    Path | None,
    Option("--output", "-o", metavar="SHEET.html", help="Also write a web page that shows the listed pictures."),
]


def review(
    task_dir: TaskDirOption,
    output: SheetOption = None,
    name: Annotated[
        str | None, Option(help="Use this learned task's size and region. [default: the folder's name, if learned]")
    ] = None,
    labels: LabelsOption = None,
    videos: VideosOption = False,
    trunk: Annotated[str | None, Option(metavar="NAME|FILE", help="The pretrained network, as for `learn`.")] = None,
    size: Annotated[
        str | None, Option(metavar="N|WxH", help="The size that pictures are scaled to, as for `learn`.")
    ] = None,
    region: RegionOption = None,
    pixel_min: Annotated[int | None, Option(metavar="N", help="The value of black in 16-bit images.")] = None,
    pixel_max: Annotated[int | None, Option(metavar="N", help="The value of white in 16-bit images.")] = None,
    memory_budget: BudgetOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the images whose labels are probably wrong, worst first.

    It needs no learned task, and changes nothing.
    """
    options = {key: value for key, value in locals().items() if key != "as_json"}
    with progress_bars() as progress:
        result = edge_secl.review(**options, progress=progress)
    suspects = result["suspects"]
    if as_json:
        for suspect in suspects:
            print_json(suspect)
    else:
        say(f"{result['task']}: {len(suspects)} of {result['images']} images look more like another class than theirs.")
        if suspects:
            say()
            rows = ((x["path"], x["label"], x["suggested"]) for x in suspects[:LISTED])
            print_table(("Image", "Labelled", "Looks like"), rows, left=3)
        if len(suspects) > LISTED:
            say(f"... and {len(suspects) - LISTED} more; --json lists them all.")
        if output or suspects:
            say(f"\nThe pictures are in {output}." if output else "\nTo see the pictures, add -o sheet.html.")
    print_caveats(result["warnings"], result["skip_reasons"])


def tune(
    task_dir: Annotated[Path | None, Option(metavar="DIR", help="The labelled images: a folder or a .zip.")] = None,
    name: Annotated[str | None, Option(help="The task to tune. [default: the folder's name]")] = None,
    good: Annotated[
        list[str] | None,
        Option(metavar="CLASS", help="A class that should pass; repeat it for more. [default: as last time, or good]"),
    ] = None,
    miss: Annotated[
        float | None, Option(metavar="P", help="The share of bad parts that may pass, such as 0.05.")
    ] = None,
    false_reject: Annotated[
        float | None, Option(metavar="P", help="Instead of --miss: the share of good parts that may fail.")
    ] = None,
    expect: Annotated[
        list[str] | None,
        Option(
            metavar="LABEL=N[..M]",
            help="For a task of objects: how many a picture needs to pass, as in screw=4. Repeat it for more.",
        ),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the figures; change nothing.")] = False,
    labels: LabelsOption = None,
    videos: VideosOption = False,
    region: RegionOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set a task's pass mark, which decides whether a part passes or fails.

    Give --task-dir good and bad parts that the task has not learned, and say with --miss or --false-reject how many
    mistakes you can bear. A task of objects needs only --expect.
    """
    options = {key: value for key, value in locals().items() if key not in ("as_json", "good", "expect")}
    with progress_bars() as progress:
        result = edge_secl.tune(**options, good=good or (), expect=expect or (), progress=progress)
    report(result, as_json, _print_expected if expect else _print_tuning)


def _print_expected(result: dict[str, Any]) -> None:
    from edge_secl.model.pass_mark import counts_in_words

    rule = f"passes a picture with {counts_in_words(result['expected'])}" if result["expected"] else "has no verdict"
    done = "Nothing was changed." if result["dry_run"] else f"The store is at version {result['version']}."
    say(f"{result['task']} {rule}. {done}")


def _print_tuning(result: dict[str, Any]) -> None:
    bad, good = result["bad_images"], result["good_images"]

    def share(row: dict[str, Any], key: str) -> str:
        return percent_within(row[key], row[f"{key}_interval"])

    unknown = f"; {result['good_unknown']} of them as unknown" if result["good_unknown"] else ""
    say(f"{result['task']}: {bad + good} images ({result['split']}). Good: {', '.join(result['good'])}")
    say(f"  Missed    {share(result, 'miss')}: {result['missed']} of {bad} bad parts")
    say(f"  Rejected  {share(result, 'false_reject')}: {result['rejected']} of {good} good parts{unknown}")
    say(f"  {RANGES}")
    rows = [(f"{row['asked']:g}", share(row, "miss"), share(row, "false_reject")) for row in result["trade"]]
    if len(rows) > 1:  # one row is the goal that was asked for
        say("\nOther goals would give:\n")
        print_table(("--" + result["goal"].replace("_", "-"), "Missed", "Rejected"), rows)
    done = f"The pass mark is set. The store is at version {result['version']}."
    say("\n" + ("Nothing was changed." if result["dry_run"] else done))


def doctor(as_json: JsonOption = False) -> None:
    """Check the install and the machine, and say how to mend what is wrong.

    It tries torch, onnxruntime and video, and reads the memory and temperature. It exits with 1 if it finds a fault.
    """
    from edge_secl.device.doctor import examine
    from edge_secl.device.installation import render

    findings = examine()
    say(render(findings, as_json))
    raise Exit(1 if any(finding.remedy for finding in findings) else 0)
