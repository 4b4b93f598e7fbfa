"""Writes one of the demo's synthetic tasks: `python -m tools.checks.sample_task FOLDER NAME`."""

import sys
from pathlib import Path

from edge_secl.data.images.synthetic import write_task

if __name__ == "__main__":
    write_task(Path(sys.argv[1]), sys.argv[2], 16, 2)
