"""Names of tasks and classes: one spelling, one order, and an ASCII form for graph outputs."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import SequenceMatcher

from edge_secl.errors import InputError, UnknownTaskError

NEAR = 0.8  # two names are near if they have this share of their letters in common


def normal_name(name: str) -> str:
    """One spelling for names that macOS and Linux write differently, or that were pasted with a no-break space."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ").strip()


def checked_name(name: str) -> str:
    """A name that the user gives to a task or a class."""
    name = normal_name(name)
    if not 0 < len(name) <= 255 or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise InputError(
            f"{name[:80]!r} cannot be a name. Use 1 to 255 characters of text, with no control characters."
        )
    return name


def task_index(names: list[str], name: str) -> int:
    if normal_name(name) not in names:
        known = f"Its tasks are: {', '.join(names)}." if names else "It has none yet: run `edge-secl learn`."
        raise UnknownTaskError(f"The model has no task {name!r}. {known}")
    return names.index(normal_name(name))


def nearest(name: str, names: Iterable[str]) -> list[str]:
    """`names`, those most like `name` first."""
    return sorted(names, key=lambda other: -_likeness(name, other))


def near_names(name: str, names: Iterable[str]) -> list[str]:
    """The `names` that `name` may be a mistyping of. Names with different numbers in them never count."""
    numbers = re.findall(r"\d+", name)
    return [x for x in nearest(name, names) if _likeness(name, x) >= NEAR and re.findall(r"\d+", x) == numbers]


def _likeness(first: str, second: str) -> float:
    first, second = (re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", x).casefold()) for x in (first, second))
    return SequenceMatcher(None, first, second).ratio()


def output_name(name: str, taken: Iterable[str]) -> str:
    """`logits_<slug>`, in ASCII and unlike every name in `taken`."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    base = "logits_" + ("_".join(re.findall("[a-z0-9]+", letters.lower()))[:60] or "task")
    used = set(taken)
    return next(n for n in (base, *(f"{base}_{i}" for i in range(2, len(used) + 2))) if n not in used)


def natural_order(name: str) -> tuple[list[tuple[int, str] | str], str]:
    """A sort key that puts 2 before 10."""
    parts = re.split("([0-9]+)", name.casefold())
    return [(len(p.lstrip("0")), p.lstrip("0")) if i % 2 else p for i, p in enumerate(parts)], name


def some(names: Iterable[str], most: int = 5) -> str:
    """The first few, for a message."""
    listed = list(names)
    return ", ".join(map(repr, listed[:most])) + (f" and {len(listed) - most} more" if len(listed) > most else "")
