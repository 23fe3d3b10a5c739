"""Progress bars for long work. They show only inside `showing`, and only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_wanted: ContextVar[bool] = ContextVar("wanted", default=False)
_display: ContextVar["Progress | None"] = ContextVar("display", default=None)


@contextmanager
def showing() -> Iterator[None]:
    token = _wanted.set(sys.stderr.isatty())
    try:
        yield
    finally:
        _wanted.reset(token)


@contextmanager
def stage(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """A bar that lasts as long as the block. Gives a function that counts one of `total` steps."""
    if not _wanted.get():
        yield lambda: None
        return
    with ExitStack() as cleanup:
        if (display := _display.get()) is None:
            display = cleanup.enter_context(_new_display())
            cleanup.callback(_display.reset, _display.set(display))
        task = display.add_task(description, total=total)
        cleanup.callback(display.remove_task, task)
        yield partial(display.advance, task)


def _new_display() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns()[:3], TimeElapsedColumn())
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
