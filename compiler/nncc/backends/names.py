"""The name that prefixes a model's files, symbols and macros."""

from nncc_targets.csyntax import c_identifier

from ..errors import NnccError

# NAME.h would hide these from any file that has the model's folder on its include path.
_SYSTEM_HEADERS = """
    assert complex ctype errno fenv float inttypes iso646 limits locale math setjmp signal stdalign stdarg stdatomic
    stdbool stddef stdint stdio stdlib stdnoreturn string tgmath threads time uchar wchar wctype
    alloca endian fcntl features ieeefp malloc newlib picolibc pthread reent sched strings unistd
    arduino arm_acle arm_mve arm_neon immintrin sdkconfig
"""


def name_for(stem: str) -> str:
    """The name of a model whose file has this stem."""
    name = c_identifier(stem)
    return f"{name}_model" if _hides_header(name) else name


def checked_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier() and name[0].isalpha()):
        raise NnccError(f"--name: {name!r} is not a C identifier that starts with a letter. Try {name_for(name)!r}.")
    if _hides_header(name):
        raise NnccError(f"--name: {name}.h would hide the system's header of that name. Try {name_for(name)!r}.")
    return name


def _hides_header(name: str) -> bool:
    return name.lower() in _SYSTEM_HEADERS.split()
