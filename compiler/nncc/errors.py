"""The errors that users see. The command line prints them without a traceback."""


class NnccError(Exception):
    """Bad input. The message names the file, node or option, the cause, and what to do."""


class UnsupportedError(NnccError):
    """A valid model that uses something nncc cannot compile."""
