"""`tf.logging`: the logger "systoflow", to which training writes its progress too."""

from __future__ import annotations

import logging
import sys
from collections import Counter

_logger = logging.getLogger("systoflow")
_calls: Counter[tuple[str, int]] = Counter()


class _Fallback(logging.Handler):
    """Prints to standard error, unless the program has set up logging for itself."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers and _logger.handlers == [self]:
            print(self.format(record), file=sys.stderr)


_fallback = _Fallback()
_fallback.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
_logger.addHandler(_fallback)

debug, info, warning, error = _logger.debug, _logger.info, _logger.warning, _logger.error
fatal, log = _logger.critical, _logger.log
get_verbosity, set_verbosity = _logger.getEffectiveLevel, _logger.setLevel


def get_logger() -> logging.Logger:
    """The logger that `tf.logging` writes to."""
    return _logger


def log_if(level: int, msg: object, condition: object, *args: object) -> None:
    """Log if `condition` is true."""
    if condition:
        log(level, msg, *args, stacklevel=2)


def log_every_n(level: int, msg: object, n: int, *args: object) -> None:
    """Log the first time that the calling line runs, and then every nth time."""
    log_if(level, msg, _earlier_calls() % n == 0, *args)


def log_first_n(level: int, msg: object, n: int, *args: object) -> None:
    """Log the first n times that the calling line runs."""
    log_if(level, msg, _earlier_calls() < n, *args)


def _earlier_calls() -> int:
    caller = sys._getframe(2)
    _calls[line := (caller.f_code.co_filename, caller.f_lineno)] += 1
    return _calls[line] - 1
