"""Failures after which `learn` can go on with another plan, and how torch and onnxruntime spell them."""

import resource

from edge_secl.errors import EdgeSeclError

OUT_OF_MEMORY = (
    "out of memory",
    "nvml_success ==",  # a Jetson has no NVML, and torch's allocator trips over that as it reports the shortage
    "alloc_failed",
    "allocation_failed",  # cuDNN 9
    "unable to find an engine",  # cuDNN, when no algorithm's workspace fits
    "unable to find a valid cudnn algorithm",
    "can't allocate memory",
    "cannot allocate memory",
    "failed to allocate memory",
    "is smaller than requested bytes",  # onnxruntime's arena, at its cap
    "bad_alloc",
    "can't start new thread",  # this and the rest, under `ulimit -v`
    "pthread_create failed",
    "failed to map segment",
    "cannot map zero-fill pages",
)


class OutOfMemory(Exception):
    """The job needed more than it had. A smaller one may fit."""


class Unusable(Exception):
    """CUDA is present, but does not work. The text is the reason."""


class Crashed(EdgeSeclError):
    """A child process ended without an answer."""


def is_out_of_memory(error: BaseException) -> bool:
    text = "" if isinstance(error, EdgeSeclError) else str(error).lower()  # ours may quote any file name
    named = isinstance(error, MemoryError | OutOfMemory) or type(error).__name__ == "OutOfMemoryError"
    return named or any(spelling in text for spelling in OUT_OF_MEMORY)


def address_space_is_limited() -> bool:
    """Whether `ulimit -v` or `-d` is set. Under those, libraries fail in many ways that do not mention memory."""
    return any(
        resource.getrlimit(kind)[0] != resource.RLIM_INFINITY for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)
    )


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
