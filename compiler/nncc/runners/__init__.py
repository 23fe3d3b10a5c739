"""Builds a compiled folder's C and runs it, on this machine or on an emulated core."""

from nncc.runners.emulator import run_on_emulator
from nncc.runners.host import run_on_host
from nncc.runners.reference import run_on_reference
from nncc.runners.results import LayerProfile, Profile, Run

__all__ = ["LayerProfile", "Profile", "Run", "run_on_emulator", "run_on_host", "run_on_reference"]
