"""From the boxes in each frame to one picture of each part."""

from dataclasses import replace

import numpy as np

from edge_secl.core.framing import Box
from edge_secl.station.parts.matching import centres, pairs, shared, sizes
from edge_secl.station.parts.returns import Likeness, Returns
from edge_secl.station.parts.track import Sight, Track
from edge_secl.station.results import Followed, Part

MARGIN = 0.05  # the background cut out on each side of a part, as a share of its size
PLACED = 0.5  # a part that was put down is judged after lying still for this many seconds
STOPPED = 3.0  # and after this many, if it came on a belt that stopped short of the middle
MISSES = 3  # frames in a row without a part, after which it has gone
SPARSE = 0.25  # with this many seconds between frames, a part may be seen only once
CUT_OFF = "The part was never wholly in view. Move the camera back, or keep the parts apart and away from the edges."


class Follower:
    def __init__(self, patience: float = 0.0, *, outlines: bool = False) -> None:
        """A part may go unseen for `patience` seconds.

        `outlines` says that the boxes come from motion, so that one may be a piece of a part, or several parts.
        """
        self.tracks: list[Track] = []
        self._patience, self._outlines = patience, outlines
        self._margin = MARGIN if outlines else 0.0  # a task's box is cut as `predict --find` cuts it
        self._likeness: dict[Track, Likeness] = {}
        self._returns, self._speed = Returns(), np.zeros(2)  # the belt's, as the parts last showed it
        self._time, self._sparse = np.inf, False

    def see(self, sight: Sight, boxes: np.ndarray, sure: np.ndarray | None = None) -> list[Part]:
        """Take one frame's boxes, and return the parts that are ready. An un-`sure` box cannot start a new part."""
        self._time, self._sparse = sight.time, sight.time - self._time >= SPARSE
        expected = np.array([track.expected(sight.number) for track in self.tracks]).reshape(-1, 4)
        paired = pairs(expected, boxes, sight.view, np.array([track.sightings == 1 for track in self.tracks]))
        found = {self.tracks[row]: boxes[column] for row, column in paired.items()}
        spare = [box for i, box in enumerate(boxes) if i not in paired.values() and (sure is None or sure[i])]
        born = [Track(box, sight.view, (sight.number, sight.time), self._speed, self._margin) for box in spare]
        if self._outlines:
            born = self._join_pieces(dict(zip(self.tracks, expected, strict=True)), found, born)
            self._part_crowds(dict(zip(self.tracks, expected, strict=True)), found)
        parts = []
        for track in list(self.tracks):
            if track in found:
                track.move(found[track], sight)
                parts += self._look_at(track, sight)
            else:
                track.misses += 1
                left = (sizes(track.expected(sight.number).clip(0, np.tile(sight.view, 2))) <= 0).any()
                if left or (track.misses >= MISSES and sight.time - track.seen[1] >= self._patience):
                    parts += self.drop(track)
        for track in born:
            track.consider(sight)
        if speeds := [track.speed for track in found]:
            self._speed = np.median(speeds, 0)
        self.tracks += born
        if not self.tracks:
            self._returns.empty(sight.time)
        for track in self.tracks:
            track.others += len(parts)
        return parts

    def followed(self) -> list[Followed]:
        seen = [track for track in self.tracks if not track.misses and track.sightings > 1]
        return [Followed(Box(*map(int, (*track.box[:2], *sizes(track.box)))), track.cut) for track in seen]

    def end(self) -> list[Part]:
        parts = [part for track in list(self.tracks) for part in self.drop(track)]
        self._returns = Returns()
        return parts

    def drop(self, track: Track, *, owed: bool = False) -> list[Part]:
        """Stop following a track, and return its part if that is still to be judged.

        A mere glimpse is no part, nor is something that only lingered at the edge. `owed` makes it one regardless.
        """
        self.tracks.remove(track)
        real = track.heading is not None or (not self._outlines and (track.sightings >= MISSES or self._sparse))
        parts = self._hand_over(track) if owed or (real and (track.wholes or track.crossed)) else []
        likeness = self._likeness.pop(track, None)
        if likeness and track.first_heading is not None and track.heading is not None:
            self._returns.leave(likeness, track.first_heading, track.heading, track.seen[1])
        return parts

    def _look_at(self, track: Track, sight: Sight) -> list[Part]:
        settled = track.whole and track.still_for >= (PLACED if track.heading is None else STOPPED)
        track.consider(sight, settled=settled)
        return self._hand_over(track) if settled or (track.wholes and track.past_its_best) else []

    def _hand_over(self, track: Track) -> list[Part]:
        part, track.best, track.done = track.best, None, True
        if part is None:
            return []
        likeness = self._likeness[track] = Likeness.of(part)
        if track.first_heading is not None and self._returns.is_back(likeness, track.first_heading, part.time):
            return []
        track.cut = part.frame, part.box
        return [part if track.wholes else replace(part, error=CUT_OFF)]

    def _join_pieces(
        self, expected: dict[Track, np.ndarray], found: dict[Track, np.ndarray], born: list[Track]
    ) -> list[Track]:
        """A new box where a part was expected is a piece of that part. If it stays apart, there were two."""
        new, split = [], set()
        for piece in born:
            owners = [track for track in found if _inside(piece.box, expected[track]) > 0.7]
            if not owners:
                new.append(piece)
            elif owners[0].splits < MISSES and not _far_apart(piece.box, found[owners[0]]):
                both = np.stack([piece.box, found[owners[0]]])
                found[owners[0]] = np.concatenate([both[:, :2].min(0), both[:, 2:].max(0)])
                split.add(owners[0])
            else:  # There were two parts. If their joint box has been judged, both are done; if not, each will be.
                piece.done, owners[0].best, owners[0].wholes = owners[0].done, None, 0
                new.append(piece)
        for track in found:
            track.splits = track.splits + 1 if track in split else 0
        return new

    def _part_crowds(self, expected: dict[Track, np.ndarray], found: dict[Track, np.ndarray]) -> None:
        """Where one box covers several tracks, keep apart those that were seen whole and separate. Merge the others."""
        for holder, box in list(found.items()):
            hidden = [track for track in self.tracks if track not in found and _inside(expected[track], box) > 0.7]
            crowd = [track for track in (holder, *hidden) if track.wholes >= MISSES]
            if hidden and len(crowd) > 1:
                boxes = np.array([expected[track] for track in crowd])
                low, high = boxes[:, :2].min(0), boxes[:, 2:].max(0)
                fitted = (boxes.reshape(-1, 2) - low) * sizes(box) / np.maximum(1, high - low) + box[:2]
                del found[holder]
                found.update(zip(crowd, fitted.reshape(-1, 4), strict=True))
            elif hidden and crowd:
                found[crowd[0]] = found.pop(holder)
            for track in (holder, *hidden):
                if track not in found:
                    self.tracks.remove(track)
                    self._likeness.pop(track, None)


def _inside(box: np.ndarray, other: np.ndarray) -> float:
    """The share of `box` that is within `other`."""
    return float(shared(box[None], other[None])[0, 0] / max(1, sizes(box).prod()))


def _far_apart(box: np.ndarray, other: np.ndarray) -> bool:
    gaps = np.abs(centres(box) - centres(other)) - (sizes(box) + sizes(other)) / 2
    return bool((gaps > np.maximum(sizes(box), sizes(other))).any())
