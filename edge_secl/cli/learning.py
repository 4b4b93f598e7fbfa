"""`learn` and `fetch-trunk`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from edge_secl.cli.options import (
    BudgetOption,
    JsonOption,
    LabelsOption,
    PrecisionOption,
    RegionOption,
    StoreOption,
    TaskDirOption,
    VideosOption,
)
from edge_secl.cli.output import complain, print_caveats, print_json, print_table, progress_bars, say, show
from edge_secl.cli.startup import importing
from edge_secl.core.framing import Region, Size
from edge_secl.core.text import Text
from edge_secl.errors import InputError
from edge_secl.settings import KINDS, Settings

if TYPE_CHECKING:
    from edge_secl.learning.results import DryRun, Learned

TrunkOption = Annotated[
    str | None,
    Option(
        metavar="NAME|PATH",
        help="resnet18 (default), resnet50, dinov2, cnn, cnn-small, a file from fetch-trunk, or FILE.onnx.",
    ),
]


def learn(
    task_dir: TaskDirOption,
    name: Annotated[str | None, Option(help="The task's name. [default: its folder's]")] = None,
    labels: LabelsOption = None,
    videos: VideosOption = False,
    store: StoreOption = None,
    kind: Annotated[
        str | None, Option(help=f"What the task answers: {' or '.join(KINDS)}. [default: by the layout]")
    ] = None,
    good: Annotated[
        list[str] | None, Option(metavar="CLASS", help="Learn to find flaws from this class; the others only check.")
    ] = None,
    memory_budget: BudgetOption = None,
    flip: Annotated[bool, Option("--flip", help="Also learn from mirrored and slightly shifted copies.")] = False,
    vary: Annotated[
        str | None, Option(metavar="WAYS", help="Allow for any of rotate,light,blur, by learning from changed copies.")
    ] = None,
    extend: Annotated[bool, Option("--extend", help="Add classes or images to a learned task.")] = False,
    replace: Annotated[bool, Option("--replace", help="Learn a task anew.")] = False,
    force: Annotated[bool, Option("--force", help="With --extend: go ahead though it would do plain harm.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what was found and the plan; change nothing.")] = False,
    preview: Annotated[
        Path | None, Option(metavar="FILE", help="With --dry-run: draw what the model will see, as PNG or JPEG.")
    ] = None,
    trunk: TrunkOption = None,
    trunk_outputs: Annotated[
        str | None, Option(metavar="A,B,...", help="The values to read in an ONNX trunk. [default: see --dry-run]")
    ] = None,
    trunk_mean: Annotated[
        str | None, Option(metavar="R,G,B", help="An ONNX trunk's input mean, from 0 to 1. [default: ImageNet's]")
    ] = None,
    trunk_std: Annotated[str | None, Option(metavar="R,G,B", help="And its standard deviation.")] = None,
    size: Annotated[str | None, Option(metavar="N|WxH", help="The input, in pixels. [default: by trunk]")] = None,
    tiles: Annotated[
        int | None, Option(metavar="N", help="Look for finer flaws in N × N tiles, at N² times the time. [default: 1]")
    ] = None,
    precision: PrecisionOption = Settings.precision,
    region: RegionOption = None,
    method: Annotated[str | None, Option(help="secl (default), secl-soft or sparsegrow.")] = None,
    pixel_min: Annotated[int | None, Option(help="Black in 16-bit images. [default: 0]")] = None,
    pixel_max: Annotated[int | None, Option(help="White in 16-bit images: 4095 for 12 bits. [default: 65535]")] = None,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = Settings.device,
    head: Annotated[str, Option(help="auto, or gaussian to train no block.")] = Settings.head,
    epochs: Annotated[int | None, Option(help="Passes over the images. [default: by method and trunk]")] = None,
    batch: Annotated[int, Option(help="Images a training step, if the budget allows.")] = Settings.batch,
    seed: Annotated[int, Option(help="For the validation split and for training.")] = Settings.seed,
    prune: Annotated[
        float | None, Option(help="The share of trained filters to prune: 0.4, or 0.2 where secl trains a cnn.")
    ] = None,
    tau: Annotated[float, Option(help="τ: expand once this share is important; above 1, never.")] = Settings.tau,
    gamma: Annotated[float, Option(help="γ of Eq. 2: the weight of earlier importance.")] = Settings.gamma,
    lambda_p: Annotated[float, Option(help="λp of Eq. 5: sparsity.")] = Settings.lambda_p,
    lambda_s: Annotated[float, Option(help="λs of Eq. 5: stability (secl-soft).")] = Settings.lambda_s,
    lambda_e: Annotated[float, Option(help="λe of Eq. 6: expansion (secl-soft).")] = Settings.lambda_e,
    growth: Annotated[float, Option(help="The share of parameters added a data set (sparsegrow).")] = Settings.growth,
    as_json: JsonOption = False,
) -> None:
    """Learn a folder of images as a task, and rewrite its ONNX file.

    Left out, --trunk, --size and the pixel range are those of the store's usual view. A task that learns from good
    parts alone has a trunk and size of its own. --method belongs to the store.
    """
    options = {key: value for key, value in locals().items() if key in Settings.__dataclass_fields__}
    with importing():
        from edge_secl.api import learning
        from edge_secl.learning.results import DryRun
    told = set()

    def warn(warning: str) -> None:
        told.add(warning)
        complain("Warning", warning)

    try:
        with progress_bars() as progress:
            result = learning.learn(task_dir, store, progress=progress, warn=warn, **options)
    except KeyboardInterrupt:
        complain("Interrupted", "nothing is lost. `edge-secl status` shows the store; run this again to go on.")
        raise Exit(130) from None
    if as_json:
        print_json(asdict(result))
    elif isinstance(result, DryRun):
        _print_dry_run(result)
        if preview:
            say(f"What the model will see is drawn in {preview}.")
        else:
            say("To see the pictures and labels as they were read, add --preview preview.png.")
    else:
        print_learned(result)
        where = ["--store", str(store)] if store else []
        say("Next: " + shlex.join(["edge-secl", "predict", "PHOTO", "--task", result.task, *where]))
        images = ["--task-dir", str(task_dir), *(["--labels", str(labels)] if labels else [])]
        images += [word for each in good or () for word in ("--good", each)]
        say("      " + shlex.join(["edge-secl", "eval", *images, "--name", result.task, *where]))
    untold = [warning for warning in result.warnings if warning not in told]
    print_caveats(untold, result.skip_reasons, all_skipped=dry_run and not as_json)


def print_learned(result: "Learned") -> None:
    from edge_secl.kinds.kind import kind_named

    energy = f", {result.energy_joules:.0f} J" if result.energy_joules else ""
    memory = f"{result.peak_mib:.0f} of {result.plan['budget_mib']:.0f} MiB"
    costs: Text = [
        f"  Cost      {result.seconds:.1f} s on {_where(result.plan)}, {memory}{energy}",
        f"  Sees      {_sees(result.view)}",
        f"  Model     {result.store}/{result.file}, version {result.version}",
    ]
    if result.lesson:
        count, right = result.lesson["images"], result.lesson["right"]
        say(f"Extended {result.task}, which has {len(result.classes)} classes")
        say(f"  Right     {right} of {count} images now get their label; `eval` on other images shows the accuracy")
        say(f"  Lesson    {result.lesson['id']}, which `undo` takes back")
    show(costs if result.lesson else kind_named(result.kind).tell_learned(vars(result), costs))


def _sees(view: dict[str, Any]) -> str:
    seen = "the whole picture"
    if region := view["region"] and Region(**view["region"]):
        seen = f"the region {region.drawn} of {region.picture_width} × {region.picture_height}"
    varied = f", allowing for {', '.join(view['vary'])}" if view["vary"] else ""
    precision = ", int8" if view["precision"] == "int8" else ""
    return f"{seen}, through {view['trunk']} at {Size(view['width'], view['height'])} px{precision}{varied}"


def _print_outputs(view: dict[str, Any]) -> None:
    mean, std = (",".join(f"{value:g}" for value in view[key]) for key in ("mean", "std"))
    say(f"\n{view['trunk']} takes pixels by --trunk-mean {mean} --trunk-std {std}, and these --trunk-outputs are read:")
    rows = ((x["name"], " × ".join(map(str, x["shape"])), "yes" if x["block"] else "") for x in view["outputs"])
    print_table(("Output", "Shape", "By a block too"), rows)


def _where(plan: dict[str, Any]) -> str:
    if plan["frozen_on"] == "onnxruntime-cuda" and plan["device"] == "cpu":
        return "cpu, with the trunk on cuda"
    return plan["device"]


def _print_dry_run(result: "DryRun") -> None:
    from edge_secl.kinds.kind import kind_named

    say(f"Task {result.task}, read as: {result.layout}\n")
    splits = ("train", "val", "test")
    first = "Boxes of" if kind_named(result.kind).counts else "Class"
    print_table((first, *splits), ((name, *(row[s] for s in splits)) for name, row in result.counts.items()))
    if result.duplicates:
        say(f"\n{len(result.duplicates)} sets of duplicates or near-duplicates:")
        for group in result.duplicates[:10]:
            say("  " + ", ".join(group[:4]) + (f" and {len(group) - 4} more" if len(group) > 4 else ""))
    if result.view["outputs"]:
        _print_outputs(result.view)
    plan = result.plan
    work = {
        "block": f"train a block of {' + '.join(map(str, plan['filters']))} filters",
        "network": "train the whole network",
        "nothing": kind_named(result.kind).work,
    }[plan["trains"]]
    steps = f", {plan['epochs']} epochs in batches of {plan['batch']}" if plan["trains"] != "nothing" else ""
    say(f"\nPlan: {work} on {_where(plan)}{steps}")
    say(f"  Sees    {_sees(result.view)}")
    if cell := result.cell:
        say(f"  Cell    one covers {cell['width']:g} × {cell['height']:g} of the camera's pixels")
    say(f"  Memory  at most {plan['peak_mib']} of {plan['budget_mib']:.0f} MiB")
    say(f"  Time    about {plan['seconds']:.0f} s with {plan['threads']} desktop-class cores")
    say(f"  Disk    {plan['disk_mib']} MiB while learning; cached: {', '.join(plan['cached']) or 'nothing'}")
    say("Nothing was changed.")


def fetch_trunk(
    file: Annotated[Path, Argument(help="Where to save the weights, such as resnet18.safetensors.")],
    trunk: Annotated[str, Option(help="resnet18, resnet50 or dinov2.")] = "resnet18",
    as_json: JsonOption = False,
) -> None:
    """Save a pretrained trunk, to carry to a device with no network."""
    from edge_secl.core.files import file_digest, write_whole
    from edge_secl.trunks.catalog import download

    source = download(trunk)
    try:
        if file.exists() and file_digest(file) != file_digest(source):
            raise InputError(f"{file} exists and holds something else. Give another name, or remove it.")
        write_whole(file, [source.read_bytes()])
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}. Give a file name in a writable folder.") from error
    if as_json:
        print_json({"trunk": trunk, "path": str(file)})
    else:
        say(f"Saved {trunk}. On the device: edge-secl learn --task-dir DIR --trunk {shlex.quote(str(file))}")
