"""The two things that the operator's processes ask of Linux's prctl."""

import ctypes

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_libc = ctypes.CDLL(None)  # Loaded now, since that is not safe between a fork and an exec.


def end_with_parent(signal_number: int) -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, int(signal_number), 0, 0, 0)


def adopt_orphans() -> None:
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
