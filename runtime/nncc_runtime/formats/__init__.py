"""Weight formats: how a layer's filters lie in flash. Each has one encoder and one decoder."""

from .base import FilterFormat, PackedFilters, with_packed_filters
from .blocked import Blocked

__all__ = ["Blocked", "FilterFormat", "PackedFilters", "with_packed_filters"]
