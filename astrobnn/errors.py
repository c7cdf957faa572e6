"""The exception and the warning that astrobnn raises."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from astropy.utils.exceptions import AstropyUserWarning

_CATCHING = threading.RLock()


class InputError(ValueError):
    """Something the caller passed cannot be used. The message names the cause and the remedy."""


class AstrobnnWarning(AstropyUserWarning):
    """Something the caller passed was used in a way that they should know about."""


@contextmanager
def caught_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Collect other libraries' warnings. Python's own context is not safe in several threads."""
    with _CATCHING, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield caught
    for each in caught:  # one of ours, from another thread
        if each.category is AstrobnnWarning:
            warnings.warn(each.message, stacklevel=3)
