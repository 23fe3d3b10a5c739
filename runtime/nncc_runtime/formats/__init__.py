"""Weight formats: how a layer's filters lie in flash. Each has one encoder and one decoder."""

from .base import FilterFormat, PackedFilters, with_packed_filters
from .blocked import Blocked
from .streamed import Streamed

__all__ = ["Blocked", "FilterFormat", "PackedFilters", "Streamed", "with_packed_filters"]
