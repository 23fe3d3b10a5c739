"""Renders the C templates that lie in each family's folder."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from .csyntax import c_number, c_type, linear


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="%",
        auto_reload=False,
    )
    environment.globals.update(c_type=c_type, c_number=c_number, linear=linear)
    return environment


def render(family: str, template: str, /, **values: Any) -> str:
    """Lines that start with % are template statements."""
    return _environment().get_template(f"{family}/templates/{template}.c.j2").render(values)
