"""Failures that the user can act on. Each message names the cause and the remedy."""


class EdgeSeclError(Exception):
    """Shown without a traceback; the command ends with `exit_code`."""

    exit_code = 1


class InputError(EdgeSeclError):
    """A folder, file, name or option that cannot be used."""

    exit_code = 2


class ImageError(InputError):
    """An image that cannot be decoded."""


class ImageTooLargeError(ImageError):
    """A sound image with more pixels than the limit or the memory allows."""


class UnknownTaskError(InputError):
    """A task name that the model does not have."""


class HarmError(InputError):
    """A change that was refused for what it would do to a task's answers. `force` makes it all the same."""


class OutdatedError(InputError):
    """A request about a version that is no longer the newest."""


class BudgetError(EdgeSeclError):
    """The work does not fit in the memory budget."""

    exit_code = 3


class StoreError(EdgeSeclError):
    """A store or model file that is damaged, locked, too new or not writable."""


class StoreBusyError(StoreError):
    """Another writer has the store. The same change may work once that is done."""
