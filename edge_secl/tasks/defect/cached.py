"""The images of a `learn` or a lesson, as a defect task reads them from the cache."""

from collections.abc import Iterator

import numpy as np

from edge_secl.features.frozen import Features, batches
from edge_secl.model.structure import POOLED
from edge_secl.tasks import gaussian
from edge_secl.tasks.defect.patches import PatchMaker


class CachedImages:
    """The patches and pooled features of the rows of a `Features`."""

    def __init__(self, features: Features) -> None:
        assert features.maps is not None
        self._features, self._maps, self.sources = features, features.maps, features.map_names
        shapes = {name: features.maps.record[name].shape for name in self.sources}
        self._make = PatchMaker({name: (shape[2], *shape[:2]) for name, shape in shapes.items()})
        self.shape = self._make.shape

    def rows(self, images: np.ndarray) -> np.ndarray:
        """Every copy of `images` whose maps are cached."""
        return self._maps.rows[np.isin(self._maps.rows % self._features.images, images)]

    def patches(self, row: int) -> np.ndarray:
        return self._make({x: maps.transpose(0, 3, 1, 2) for x, maps in self._maps.read(np.array([row])).items()})[0]

    def pooled(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        for chunk in batches(rows, gaussian.CHUNK):
            yield self._features.pooled.read(chunk)[POOLED].astype(np.float32)
