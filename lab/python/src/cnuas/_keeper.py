# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Starting a lab that cannot outlive this process.

A shell in a session of its own, the keeper, runs `cnuas lab up` and then waits for a line on a pipe
from this process. If this process dies, even of SIGKILL, the pipe closes. Either way the keeper
goes on to run `cnuas lab down`.

`cnuas lab run -- cat` could hold a lab too. But it removes the lab, and so the evidence, when the
first guest crashes or reboots.
"""

from __future__ import annotations

import subprocess
from collections import deque

from ._command import Command, StrPath, decode, log_message
from ._errors import Error

# The output is what `lab up` says, and then a line with its status. `kill 0` interrupts a start
# that is still under way.
_SCRIPT = """
cnuas=$1 lab=$2
shift 2
{ trap : TERM; "$cnuas" "$lab" lab up "$@" 2>&1 >/dev/null; echo $?; } </dev/null &
exec >/dev/null
read -r line
trap '' TERM
kill 0
wait
exec "$cnuas" "$lab" lab down
"""
# How much of the end of a failed start's messages the error shows. A build can print thousands.
_MESSAGE_LINES = 200


class Keeper:
    """Starts a lab, and holds it until `release` is called or this process ends."""

    def __init__(self, command: Command, options: list[str], cwd: StrPath | None) -> None:
        self._command = command
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "cnuas-keeper", *command.line(*options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=cwd,
            env=command.environment,
            start_new_session=True,
        )

    def await_start(self) -> None:
        """Returns when the lab is up, or raises what `lab up` has said."""
        lines: deque[str] = deque(maxlen=_MESSAGE_LINES)
        for line in self._shell.stdout or ():
            lines.append(decode(line).rstrip())
            if not lines[-1].isdigit():
                log_message(lines[-1])
        if not lines or lines.pop() != "0":
            raise Error("\n".join(["`cnuas lab up` failed:", *lines]))

    def release(self) -> None:
        """Removes the lab."""
        # Closing the pipe would not be enough, since a forked child may have it open too.
        self._shell.communicate(b"\n")
        if self._shell.returncode != 0:
            self._command.run("lab", "down")
