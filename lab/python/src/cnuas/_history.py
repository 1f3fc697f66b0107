# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The record of the commands that a lab's user has started."""

from __future__ import annotations

import threading
from collections import deque

from ._process import Process

_MAX_ENDED = 1000


class History:
    """Holds the commands that may still run. Of those that have ended it keeps only a summary."""

    def __init__(self) -> None:
        self._ended: deque[str] = deque(maxlen=_MAX_ENDED)
        self._running: list[Process] = []
        self._lock = threading.Lock()

    def add(self, process: Process) -> None:
        with self._lock:
            for ended in [it for it in self._running if it.returncode is not None]:
                self._running.remove(ended)
                self._ended.append(str(ended))
            self._running.append(process)

    def stop_all(self) -> None:
        with self._lock:
            for process in self._running:
                process.stop()

    def __str__(self) -> str:
        return "".join(f"{it}\n\n" for it in [*self._ended, *self._running])
