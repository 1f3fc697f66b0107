# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The exceptions of this package."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._process import Process


class Error(Exception):
    """A lab could not do what was asked. The text includes what `cnuas` said."""


class CommandError(Error):
    """A guest's command failed, or ended before the condition that was awaited."""

    process: Process
    """The command, with its status and output."""


class Timeout(Error):
    """A command or a wait has run out of time."""
