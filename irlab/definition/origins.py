"""Where in the user's program a tensor was defined. It tells apart tensors of one name."""

from __future__ import annotations

import sys
from pathlib import PurePath
from types import FrameType


def defining_line() -> str:
    """The innermost line outside irlab that is running now, as "net.py, line 12"."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] == "irlab":
        frame = frame.f_back
    return f"{PurePath(frame.f_code.co_filename).name}, line {frame.f_lineno}"
