"""The exception and the warning that astrobnn raises."""

from astropy.utils.exceptions import AstropyUserWarning


class InputError(ValueError):
    """Something the caller passed cannot be used. The message names the cause and the remedy."""


class AstrobnnWarning(AstropyUserWarning):
    """Something the caller passed was used in a way that they should know about."""
