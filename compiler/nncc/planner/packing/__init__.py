"""Gives buffers with known lifetimes their offsets in one arena, and keeps the arena small."""

from nncc.planner.packing.problem import Buffer, Overlap
from nncc.planner.packing.search import DEFAULT_EFFORT, lower_bound, pack

__all__ = ["DEFAULT_EFFORT", "Buffer", "Overlap", "lower_bound", "pack"]
