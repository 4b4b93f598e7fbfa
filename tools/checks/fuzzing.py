"""Seeded changes to bytes and to JSON, for `fuzz`."""

import copy
import random
from collections.abc import Iterator
from typing import Any

WORDS = [
    *(b"\0", b"\xff", b"\r\n", b"\r", b",", b";", b"\t", b'"', b"\\", b"[", b"]", b"{", b"}", b":", b"=", b"&", b"%"),
    *(b"../", b"/", b"-1", b"256", b"1e999", b"0.5", b"NaN", b"null", b"true", b"\xef\xbb\xbf", b"\\ud800", b"\\u0000"),
    *(b"9" * 5000, b"[" * 3000, b'{"a":' * 3000, "²".encode(), "e\u0301".encode(), b'"data":[1]', b"\xed\xa0\x80"),
]
VALUES: list[Any] = [None, True, 0, -1, 1.5, 2**70, float("nan"), float("inf"), [], [[]], {}]
VALUES += ["", "x", "../x", "/", "\0", "\ud800"]


def changed_bytes(data: bytes, rng: random.Random) -> bytes:
    for _ in range(rng.choice([1, 1, 2, 4, 12])):
        start = rng.randint(0, min(len(data), rng.choice([40, 300, len(data)])))  # headers are at the start
        end, other = start + rng.choice([0, 1, 1, 2, 8, 60]), rng.randint(0, len(data))
        middle = rng.choice([b"", rng.randbytes(1), rng.choice(WORDS), data[start:end] * 2, data[other : other + 20]])
        data = data[:start] + middle + (data[end:] if rng.random() > 0.03 else b"")
    return data


def changed_json(value: Any, rng: random.Random) -> Any:
    """A copy, with a value or two removed, or replaced by an odd one or by one from elsewhere in it."""
    value = copy.deepcopy(value)
    for _ in range(rng.choice([1, 1, 2])):
        if places := list(_places(value, rng.choice([1, 3, 5, 9]))):
            (holder, key), (donor, donor_key) = rng.choice(places), rng.choice(places)
            holder[key] = copy.deepcopy(rng.choice([donor[donor_key], rng.choice(VALUES), rng.choice(VALUES)]))
            if rng.random() < 0.2:
                del holder[key]
    return value


def _places(value: Any, depth: int) -> Iterator[tuple[Any, Any]]:
    if depth and isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 8)):
            yield value, key
            yield from _places(value[key], depth - 1)
