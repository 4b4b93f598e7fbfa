"""Measures the ranges that come with the package for int8: `python -m tools.calibrate resnet18 dinov2`.

Views that are in a store keep their own. A store that is made afterwards no longer shares a view with those.
"""

import sys

from safetensors.numpy import save_file

from edge_secl.trunks import catalog
from edge_secl.trunks.int8 import ranges

if __name__ == "__main__":
    for name in sys.argv[1:]:
        model = catalog.new_model(name, None, "secl", frozen=True)
        quantiser, file = catalog.family_of(model).quantiser, ranges.packaged_file(model.trunk)
        if quantiser is None:
            sys.exit(f"{name} cannot be quantised.")
        save_file(ranges.measured(model, quantiser.watching), file)
        print(f"Wrote {file}")
