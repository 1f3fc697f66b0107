# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Waiting for a condition."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_PAUSE_SECONDS = 0.05


def poll(condition: Callable[[], T | None], timeout: float) -> T | None:
    """Returns the first true result of `condition`, or `None` after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() >= deadline:
            return None
        time.sleep(_PAUSE_SECONDS)
    return result
