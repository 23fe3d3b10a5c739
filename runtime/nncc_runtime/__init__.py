"""Runs a compiled program with NumPy alone.

Every compiled folder carries a copy of this package under its own name, so imports inside it are relative.
"""

from . import functions  # noqa: F401  (defines exp, log and the like)
