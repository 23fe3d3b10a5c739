"""Each backend turns a plan into files, given as their paths and their bytes. `folder` writes them."""

from .c import c_files
from .html import html_files
from .projects import project_files
from .python import python_files
from .trial import try_out

__all__ = ["c_files", "html_files", "project_files", "python_files", "try_out"]
