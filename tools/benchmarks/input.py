"""Input at scale: a dry run on 100,000 small images, and learning 12-megapixel photos under a budget.

python -m tools.benchmarks.input --stream DATA/field
"""

import argparse
import json
import resource
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edge_secl.core.framing import framed
from edge_secl.data.labels.listing import list_task
from edge_secl.data.splits.scan import scan
from tools.measure import EDGE_SECL, measure, task_folders, write_results

CLASSES = 10
COPY_EVERY = 100  # of the small images, one in so many is saved again under a distant name, as a noisier JPEG
PHOTOS = 16  # a class, of two; one in four is progressive, and all are stored on their side
PANORAMA = (25_000, 12_000)


def write_small(folder: Path, count: int) -> set[tuple[str, str]]:
    """Smooth random pictures of 32 px, half PNG and half JPEG. Returns the planted pairs of near-duplicates."""
    rng, pairs = np.random.default_rng(0), set()
    for label in range(CLASSES):
        (home := folder / f"class{label}").mkdir(parents=True)
        for i in range(count // CLASSES * COPY_EVERY // (COPY_EVERY + 1) + 1):
            picture = Image.fromarray(rng.integers(0, 256, (5, 5, 3), np.uint8)).resize((32, 32))
            picture.save(path := home / f"{i}.{'png' if i % 2 else 'jpg'}", compress_level=1, quality=90)
            if i % COPY_EVERY == COPY_EVERY - 1:
                picture.save(copy := home / f"copy{i}.jpg", quality=85)
                pairs.add((str(path), str(copy)))
    return pairs


def write_photos(folder: Path) -> None:
    rng, exif = np.random.default_rng(0), Image.Exif()
    exif[0x0112] = 6
    grain = Image.fromarray(rng.integers(0, 256, (3000, 4000, 3), np.uint8))
    for label in ("cold", "warm"):
        (folder / label).mkdir(parents=True)
        for i in range(PHOTOS):
            coarse = rng.integers(0, 160, (6, 8, 3), np.uint8)
            coarse[..., 0 if label == "warm" else 2] += 90
            photo = Image.blend(Image.fromarray(coarse).resize(grain.size, Image.Resampling.NEAREST), grain, 0.1)
            photo.save(folder / label / f"IMG_{i}.JPG", quality=90, exif=exif, progressive=i % 4 == 0)
    Image.linear_gradient("L").resize(PANORAMA, Image.Resampling.NEAREST).save(folder / "cold" / "panorama.jpg")


def learn(folder: Path, *options: str) -> tuple[dict[str, Any], dict[str, float]]:
    """The command's own result, and what it took as seen from outside."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [*EDGE_SECL, "learn", "--task-dir", folder, "--store", folder.with_suffix(".store"), "--json", *options]
    run = measure(command, interval=0.02)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return json.loads(run.output), {"seconds": run.seconds, "cpu_seconds": cpu, "peak_mib": run.peak_mib}


def small_images(folder: Path, count: int, trunk: str) -> dict[str, Any]:
    planted = write_small(folder, count)
    result, taken = learn(folder, "--trunk", trunk, "--dry-run")
    found = {tuple(paths) for paths in result["duplicates"]}
    return {
        "images": sum(sum(row.values()) for row in result["counts"].values()),
        **taken,
        "pairs_planted": len(planted),
        "pairs_found": len(planted & found),
        "other_sets_found": len(found - planted),
    }


def large_photos(folder: Path, trunk: str) -> dict[str, Any]:
    write_photos(folder)
    result, taken = learn(folder, "--trunk", trunk, "--memory-budget", "900MiB", "--device", "cpu")
    facts = {"images": sum(result["images"].values()), "skipped": len(result["skipped"]), "budget_mib": 900}
    return facts | taken | {"filters_trained": result["filters"]["trained"]}


def made_split(folder: Path) -> dict[str, Any]:
    found = scan(list_task(folder), framed(128))
    shares = [row["val"] / (row["train"] + row["val"]) for row in found.counts.values()]
    sizes = [len(paths) for paths in found.duplicates]
    return {"val_share": [min(shares), max(shares)], "duplicate_sets": len(sizes), "largest_set": max(sizes, default=0)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000, help="how many small images")
    parser.add_argument("--trunk", default="resnet18")
    parser.add_argument("--stream", type=Path, help="also show how the tasks of this stream are split")
    parser.add_argument("--out", type=Path, default=Path("results/input.json"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = {
            "small_images": small_images(Path(scratch) / "small", args.images, args.trunk),
            "large_photos": large_photos(Path(scratch) / "photos", args.trunk),
        }
    if args.stream:
        results["splits"] = {folder.name: made_split(folder) for folder in task_folders(args.stream)}
    write_results(args.out, results)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
