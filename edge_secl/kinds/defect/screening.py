"""Which of the pictures given as good are not to be learned: repeats, other things, and parts that look flawed."""

from collections import deque
from math import ceil

import numpy as np
from PIL import Image, ImageFilter

from edge_secl.features.cache import Rows
from edge_secl.kinds.defect import mixture, novelty
from edge_secl.kinds.defect.cached import CachedImages
from edge_secl.kinds.defect.pass_mark import QUARTILE_GAP

SPOTS = (64, 64)  # the grid on which pictures are compared
SAME_SPOT = 8  # the levels by which noise, flicker and compression may change a spot
SAME_DETAIL = 0.5  # of a picture's fine detail. Two pieces of a faint texture differ by more, though no spot shows it
COMPARED = 128  # different pictures that each one is compared with
COMPANY = 0.15  # of the pictures: a stranger has fewer like it than this
FAR = 4  # times the usual squared distance from such company
FENCE = 3.0  # a suspect lies this many standard deviations above the median, on a log scale
LEAST_SPREAD = 0.05  # of that deviation: a few parts may be alike by chance
MOST_SUSPECTS = 0.2  # of the pictures


def originals(pixels: Rows, images: np.ndarray) -> np.ndarray:
    """For each image, the earlier one of which it is a near copy, or else itself."""
    found, recent = images.copy(), deque[tuple[int, np.ndarray, np.ndarray]](maxlen=COMPARED)
    for place, image in enumerate(images):
        small = Image.fromarray(pixels.read(images[place : place + 1])["image"][0]).resize(SPOTS, Image.Resampling.BOX)
        spots = np.asarray(small, np.float32)
        detail = np.square(spots - np.asarray(small.filter(ImageFilter.BoxBlur(1)))).mean()
        spots *= 1 / max(float(spots.mean()), 1)  # so that flicker does not count
        rough, level = spots.reshape(8, 8, 8, 8, 3).mean((1, 3)), max(float(np.asarray(small).mean()), 1)
        for other, its_rough, its_spots in reversed(recent):
            if level * abs(rough - its_rough).max() <= SAME_SPOT:
                difference = level * (spots - its_spots)
                if abs(difference).max() <= SAME_SPOT and np.square(difference).mean() <= SAME_DETAIL**2 * detail:
                    found[place] = other
                    break
        else:
            recent.append((image, rough, spots))
    return found


def strangers(cached: CachedImages, images: np.ndarray) -> np.ndarray:
    """Those that show something else. Two such would vouch for each other in cross-validation, so they go first."""
    others = np.concatenate(list(cached.pooled(images[:: 1 + len(images) // COMPARED])))
    company = min(ceil(COMPANY * len(others)), len(others) - 1)
    gaps = np.concatenate([np.sort(mixture.squared_distances(x, others))[:, company] for x in cached.pooled(images)])
    return images[gaps > max(FAR * np.median(gaps), novelty.FLAW_ENERGY * np.square(others).sum(1).mean())]


def suspects(distances: np.ndarray, mark: float, most: int) -> np.ndarray:
    """The places of up to `most` of `distances` that lie above the pass mark, and far above the rest."""
    low, median, high = np.log(np.quantile(distances, [0.25, 0.5, 0.75]).clip(1e-6))
    worst = np.argsort(-distances)[:most]
    spread = max((high - low) / QUARTILE_GAP, LEAST_SPREAD)
    return worst[distances[worst] > max(mark, np.exp(median + FENCE * spread))]
