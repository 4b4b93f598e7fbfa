"""anomalib's PatchCore at its defaults, on one set. `defects.py` runs this in the peer's own venv.

python patchcore.py GOOD_IMAGES SET

It makes the calls that anomalib's Engine makes, without the engine's validation pass and visualiser. Its time to learn
leaves out the imports and the download.
"""

import json
import resource
import sys
import time
from importlib.metadata import version
from pathlib import Path

import torch
from anomalib.data.utils import read_image
from anomalib.models import Patchcore
from torchmetrics.functional.classification import binary_auroc

BATCH = 32  # anomalib's default


def main(good: Path, folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    patchcore = Patchcore()

    def batch(paths: list[Path]) -> torch.Tensor:
        return torch.stack([patchcore.pre_processor.transform(read_image(path, as_tensor=True)) for path in paths])

    started, images = time.process_time(), sorted(good.iterdir())
    patchcore.train()
    for start in range(0, len(images), BATCH):
        patchcore.model(batch(images[start : start + BATCH]))
    patchcore.fit()
    seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    patchcore.eval()
    tests, started = sorted(folder.glob("test/*/*")), time.process_time()
    scores = torch.cat([patchcore.model(batch([path])).pred_score.reshape(1) for path in tests])
    flawed = torch.tensor([path.parent.name != "good" for path in tests]).long()
    auroc = float(binary_auroc(scores / scores.max(), flawed))
    found = {"images": len(images), "auroc": auroc, "cpu_seconds": seconds, "peak_mib": peak}
    found["answer_cpu_ms"] = 1000 * (time.process_time() - started) / len(tests)
    found["task_mb"] = patchcore.model.memory_bank.nbytes / 1e6
    print(json.dumps(found | {"anomalib": version("anomalib"), "threads": torch.get_num_threads()}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
