"""Peak memory and time as a task grows tenfold, and as tasks pile up, on synthetic parts.

Options that are not listed here go to `learn`.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from edge_secl.cli.output import print_table
from edge_secl.data.images import synthetic
from tools.measure import EDGE_SECL, measure, write_results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--images", type=int, default=100, help="a class, in the smaller task")
    parser.add_argument("--tasks", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args, options = parser.parse_known_args()

    def learn(folder: Path, store: Path, name: str) -> dict[str, Any]:
        command = [*EDGE_SECL, "learn", "--task-dir", folder, "--store", store, "--name", name, "--json", *options]
        run = measure(command, 0.02)
        told = json.loads(run.output)
        figures = {"seconds": run.seconds, "peak_mib": run.peak_mib, "planned_mib": told["plan"]["peak_mib"]}
        return figures | {"filters_trained": told["filters"]["trained"]}

    with tempfile.TemporaryDirectory(dir=".", prefix=".benchmark-") as folder:
        scratch, rows = Path(folder), {}
        for count in (args.images, 10 * args.images):
            task = synthetic.write_task(scratch / str(count), "gears", count)
            rows[f"{3 * count} images"] = learn(task, scratch / f"store-{count}", "gears")
        small = synthetic.write_task(scratch / "small", "lamps", 20)
        for i in range(1, args.tasks + 1):
            rows[f"task {i}"] = learn(small, scratch / "store", str(i))
    print_table(
        ("Run", "Seconds", "Peak MiB", "Planned MiB", "Filters trained"),
        ((name, *(round(value, 1) for value in row.values())) for name, row in rows.items()),
    )
    write_results(args.out, {"options": options, "runs": rows})


if __name__ == "__main__":
    main()
