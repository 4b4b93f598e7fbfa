"""`learn` and `fetch-trunk`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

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
    section,
)
from edge_secl.cli.output import complain, print_caveats, print_json, progress_bars, say
from edge_secl.cli.startup import importing
from edge_secl.errors import InputError
from edge_secl.settings import KINDS, Settings

Changing = section("Change a task that is learned already")
Seeing = section("How the task sees")
Network = section("The trunk (the pretrained network that a task builds on)")
Training = section("Training")
Papers = section("From the SECL and SparseGrow papers (a filter is one pattern detector)")


def learn(
    task_dir: TaskDirOption,
    name: Annotated[str | None, Option(metavar="TEXT", help="The task's name. [default: its folder's]")] = None,
    kind: Annotated[
        str | None, Option(metavar="|".join(KINDS), help="What to learn. [default: told from the folder's layout]")
    ] = None,
    good: Annotated[
        list[str] | None,
        Option(metavar="CLASS", help="Learn to find flaws, with this class as the good parts. The others only test."),
    ] = None,
    labels: LabelsOption = None,
    videos: VideosOption = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what was found and the plan; change nothing.")] = False,
    preview: Annotated[
        Path | None, Option(metavar="FILE", help="With --dry-run: draw what the model will see, as PNG or JPEG.")
    ] = None,
    extend: Annotated[bool, Changing("--extend", help="Add these classes or images to the task.")] = False,
    replace: Annotated[bool, Changing("--replace", help="Learn the task anew from these images.")] = False,
    force: Annotated[bool, Changing("--force", help="With --extend: go ahead even if it would do harm.")] = False,
    region: RegionOption = None,
    size: Annotated[
        str | None,
        Seeing(metavar="N|WxH", help="Scale pictures to this many pixels. Larger sees more detail, and is slower."),
    ] = None,
    tiles: Annotated[
        int | None, Seeing(metavar="N", help="Look for finer flaws in N × N tiles, at N² times the time. [default: 1]")
    ] = None,
    flip: Annotated[bool, Seeing("--flip", help="Also learn from mirrored and slightly shifted copies.")] = False,
    vary: Annotated[
        str | None,
        Seeing(metavar="WAYS", help="Also learn from changed copies, to allow for any of: rotate,light,blur."),
    ] = None,
    pixel_min: Annotated[
        int | None, Seeing(metavar="N", help="The value of black in 16-bit images. [default: 0]")
    ] = None,
    pixel_max: Annotated[
        int | None, Seeing(metavar="N", help="The value of white in them, such as 4095 for 12 bits. [default: 65535]")
    ] = None,
    trunk: Annotated[
        str | None,
        Network(
            metavar="NAME|FILE",
            help="resnet18, resnet50, dinov2, a file of their weights, or FILE.onnx. cnn and cnn-small are trained "
            "from scratch, and need no download. [default: dinov2 to find flaws, else resnet18]",
        ),
    ] = None,
    trunk_outputs: Annotated[
        str | None, Network(metavar="A,B,...", help="For FILE.onnx: the outputs to read. --dry-run shows the default.")
    ] = None,
    trunk_mean: Annotated[
        str | None, Network(metavar="R,G,B", help="For FILE.onnx: its input's mean, from 0 to 1. [default: ImageNet's]")
    ] = None,
    trunk_std: Annotated[
        str | None, Network(metavar="R,G,B", help="For FILE.onnx: its input's standard deviation, likewise.")
    ] = None,
    head: Annotated[
        str,
        Training(
            metavar="auto|gaussian",
            help="How classes are learned. auto also trains a few layers of the task's own. gaussian only measures "
            "each class, which is quicker and needs no torch.",
        ),
    ] = Settings.head,
    device: Annotated[str, Training(metavar="auto|cpu|cuda", help="Where to learn.")] = Settings.device,
    epochs: Annotated[
        int | None, Training(metavar="N", help="Passes over the images. [default: to suit the method and the trunk]")
    ] = None,
    batch: Annotated[int, Training(metavar="N", help="Images in a training step, if memory allows.")] = Settings.batch,
    seed: Annotated[
        int, Training(metavar="N", help="Sets the random choices, such as which images are held back for testing.")
    ] = Settings.seed,
    method: Annotated[
        str | None,
        Papers(
            metavar="NAME",
            help="secl forgets nothing. Under secl-soft and sparsegrow, old tasks may change. A store keeps the "
            "method of its first task. [default: secl]",
        ),
    ] = None,
    prune: Annotated[
        float | None,
        Papers(metavar="P", help="The share of newly trained filters to remove. [default: 0.4; 0.2 for secl on a cnn]"),
    ] = None,
    tau: Annotated[
        float, Papers(metavar="P", help="τ: make room for more filters once this share is in use. Above 1, never.")
    ] = Settings.tau,
    gamma: Annotated[
        float, Papers(metavar="X", help="γ of Eq. 2: how much a filter's importance to earlier tasks counts.")
    ] = Settings.gamma,
    lambda_p: Annotated[
        float, Papers(metavar="X", help="λp of Eq. 5: how strongly training pushes filters to zero.")
    ] = Settings.lambda_p,
    lambda_s: Annotated[
        float, Papers(metavar="X", help="λs of Eq. 5, for secl-soft: how firmly old filters are held.")
    ] = Settings.lambda_s,
    lambda_e: Annotated[
        float, Papers(metavar="X", help="λe of Eq. 6, for secl-soft: how firmly new filters are kept out of old.")
    ] = Settings.lambda_e,
    growth: Annotated[
        float, Papers(metavar="P", help="For sparsegrow: the share of parameters that each data set adds.")
    ] = Settings.growth,
    precision: PrecisionOption = Settings.precision,
    memory_budget: BudgetOption = None,
    store: StoreOption = None,
    verbose: Annotated[bool, Option("--verbose", help="Also show how the task was built.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Learn a folder of images as a new task.

    To sort into classes, give a folder with a subfolder for each class. To find flaws, give a folder of good parts
    and --kind defect. To find and count objects, give pictures with boxes from a labelling tool.

    A task of classes has the same network, size and pixel range as the store's earlier ones, unless you give others.
    """
    options = {key: value for key, value in locals().items() if key in Settings.__dataclass_fields__}
    with importing():
        from edge_secl.api import learning
        from edge_secl.cli.learned import print_dry_run, print_learned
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
        print_dry_run(result, preview)
    else:
        tests = ["--task-dir", "OTHER_PHOTOS"]
        if result.test_images:
            tests = ["--task-dir", str(task_dir), *(["--labels", str(labels)] if labels else [])]
        print_learned(result, tests + [word for each in good or () for word in ("--good", each)], store, verbose)
    untold = [warning for warning in result.warnings if warning not in told]
    print_caveats(untold, result.skip_reasons, all_skipped=dry_run and not as_json)


def fetch_trunk(
    file: Annotated[Path, Argument(help="Where to save the weights, such as resnet18.safetensors.")],
    trunk: Annotated[str, Option(metavar="resnet18|resnet50|dinov2", help="Which network.")] = "resnet18",
    as_json: JsonOption = False,
) -> None:
    """Download a pretrained network, to carry to a device that is offline.

    There, give the file to `learn` as --trunk. Finding flaws uses dinov2 by default, and other tasks use resnet18.
    """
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
