"""The exceptions that front ends show to the user without a traceback."""

import errno
from string.templatelib import Template

from canfuse.hints import Message

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ERRNO_HINTS = {
    errno.ENOSPC: "Free some space, or use another disk.",
    errno.EDQUOT: "Free some space, or use another disk.",
    errno.EFBIG: "Use another disk; FAT32 holds no file over 4 GB.",
    errno.EACCES: "Change its permissions, or use another directory.",
    errno.EROFS: "Use a directory on another disk.",
    errno.EEXIST: "Choose another name.",
    errno.ENAMETOOLONG: "Choose a shorter name.",
}


class InputError(Exception):
    """Invalid input. `message` names the cause, and `hint` the corrective action, if any.

    `str(error)` joins both, with options spelled as in the Python API. See `canfuse.hints`.
    """

    def __init__(self, message: str | Template, hint: str | Template = "") -> None:
        self.message, self.hint = Message(message), Message(hint)
        super().__init__(Message(self.message, " " if self.hint else "", self.hint))


class CancelledError(Exception):
    """The user cancelled a job, and its partial output was discarded."""


# Errors that the user can correct. Any other is a defect of canfuse, and keeps its traceback.
USER_ERRORS = (InputError, OSError, UnicodeEncodeError, MemoryError)


def describe_error(error: Exception) -> Message:
    """Return the message for one of `USER_ERRORS`, with its hint."""
    match error:
        case MemoryError():
            return Message("Out of memory. Close other programs, or process a shorter interval.")
        case UnicodeEncodeError():
            context = error.object[max(error.start - 60, 0) : error.end + 60]
            return Message(f"{context!a} is not UTF-8. If it is a file or directory, rename it.")
        case OSError(strerror=str()):
            prefix = f"{error.filename}: " if error.filename else ""
            hint = _ERRNO_HINTS.get(error.errno or 0, "")
            return Message(f"{prefix}{error.strerror}. {hint}".rstrip())
    return Message(t"{error}")
