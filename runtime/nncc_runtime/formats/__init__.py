"""Weight formats: how a layer's filters lie in flash. Each has one encoder and one decoder."""

from .base import FilterFormat, PackedFilters, with_packed_filters
from .blocked import Blocked
from .centred import Centred
from .columns import Columns
from .lists import Lists
from .panels import Panels
from .rle import RunLengthCode, RunLengths
from .spaced import Spaced
from .sparse import SparseFormat
from .streamed import Streamed
from .winograd import Winograd

__all__ = [
    "Blocked",
    "Centred",
    "Columns",
    "FilterFormat",
    "Lists",
    "PackedFilters",
    "Panels",
    "RunLengthCode",
    "RunLengths",
    "Spaced",
    "SparseFormat",
    "Streamed",
    "Winograd",
    "with_packed_filters",
]
