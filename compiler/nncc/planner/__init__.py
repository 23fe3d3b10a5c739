"""Turns a graph into a program: an order, a kernel for each layer, and an address for each tensor."""

from .plan import Plan, site_of
from .search import plan

__all__ = ["Plan", "plan", "site_of"]
