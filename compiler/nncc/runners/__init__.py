"""Builds a compiled folder's C and runs it, on this machine or on an emulated core."""

from .emulator import run_on_emulator
from .host import run_on_host
from .reference import run_on_reference
from .results import LayerProfile, Profile, Run

__all__ = ["LayerProfile", "Profile", "Run", "run_on_emulator", "run_on_host", "run_on_reference"]
