"""Time `edge-secl predict`: a folder beside a bare onnxruntime loop, one image from a cold start, and `--help`.

Each is a whole process, start-up included, run in turns; the median counts. The bare loop gets the task's cut-down
graph ready made, all cores and the same resize.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

from edge_secl.cli.output import print_table
from edge_secl.core.threads import cores
from edge_secl.inference.predictor import Predictor
from tools.measure import EDGE_SECL, measure, write_results

BARE_LOOP = """
import pathlib, sys
import numpy, onnxruntime
from PIL import Image
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(sys.argv[3])
session = onnxruntime.InferenceSession(sys.argv[1], options)
size = session.get_inputs()[0].shape[1]
for path in sorted(pathlib.Path(sys.argv[2]).rglob("*.jpg")):
    image = numpy.asarray(Image.open(path).convert("RGB").resize((size, size), Image.BILINEAR))
    print(path, session.run(None, {"image": image[None]})[0].argmax())
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("task")
    parser.add_argument("folder", type=Path, help="of JPEG files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args = parser.parse_args()
    predictor, images = Predictor(args.store), sorted(args.folder.rglob("*.jpg"))
    output = next(task["output"] for task in predictor.first.metadata["tasks"] if task["name"] == args.task)
    predict = [*EDGE_SECL, "predict", "--store", args.store, "--task", args.task]
    with tempfile.NamedTemporaryFile(suffix=".onnx") as graph:
        Path(graph.name).write_bytes(predictor.first.graph.cut(["image"], [output]))
        commands: dict[str, list[object]] = {
            "bare loop": [sys.executable, "-c", BARE_LOOP, graph.name, args.folder, cores()],
            "predict, folder": [*predict, args.folder],
            "predict, one image": [*predict, images[0]],
            "--help": [*EDGE_SECL, "--help"],
        }
        rounds = [
            {name: measure(command, 0.02).seconds for name, command in commands.items()} for _ in range(args.rounds)
        ]
    seconds = {name: median(each[name] for each in rounds) for name in commands}
    share = seconds["bare loop"] / seconds["predict, folder"]
    print_table(("Command", "Seconds"), ((name, f"{value:.2f}") for name, value in seconds.items()))
    print(f"{len(images)} images; predict has {share:.0%} of the bare loop's throughput")
    write_results(args.out, {"images": len(images), "seconds": seconds, "share_of_bare_loop": share})


if __name__ == "__main__":
    main()
