"""The version of astrobnn."""

__version__ = "0.1.0"
