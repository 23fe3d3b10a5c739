"""Renders the templates of the output folder's files."""

from functools import cache
from typing import Any

import jinja2

from nncc_targets.csyntax import c_number, c_string, c_type

from ..version import __version__


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="%",
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.globals.update(c_number=c_number, c_string=c_string, c_type=c_type, version=__version__)
    return environment


def render(template: str, /, **values: Any) -> bytes:
    """Lines that start with % are template statements."""
    return _environment().get_template(f"{template}.j2").render(values).encode()
