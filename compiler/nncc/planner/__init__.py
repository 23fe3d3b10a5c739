"""Turns a graph into a program: an order, a kernel for each layer, and an address for each tensor."""

from .goals import plan
from .plan import Plan, site_of

__all__ = ["Plan", "plan", "site_of"]
