"""Joins the commands of the layers that run on the accelerator into one image."""

from .linker import Linker

__all__ = ["Linker"]
