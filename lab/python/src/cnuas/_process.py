# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A command in a guest, carried by one `cnuas vm exec`."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, TypeVar

from ._command import Command, decode
from ._errors import CommandError, Error, Timeout
from ._waiting import poll

if TYPE_CHECKING:
    from ._guest import Guest

T = TypeVar("T")

MAX_OUTPUT_MIB = 64
# How much of the end of each stream an error shows.
_EXCERPT_BYTES = 4096


class _Output:
    """Collects one stream in a thread, so that a command never waits for its reader."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self.data = bytearray()
        self.reader = threading.Thread(target=self._read, args=[pipe], daemon=True)
        self.reader.start()

    def _read(self, pipe: IO[bytes]) -> None:
        # `vm exec` kills the command if it finds the pipe closed.
        with pipe:
            while not self.has_overflowed() and (chunk := os.read(pipe.fileno(), 1 << 16)):
                self.data += chunk

    def has_overflowed(self) -> bool:
        return len(self.data) > MAX_OUTPUT_MIB << 20

    def excerpt(self, name: str) -> str:
        if not self.data:
            return ""
        title = name if len(self.data) <= _EXCERPT_BYTES else f"the end of {name}"
        return f"\n--- {title} ---\n{decode(self.data[-_EXCERPT_BYTES:]).rstrip()}"


class Process:
    """A command that runs, or has run, in a guest. `Guest.run` and `Guest.start` make one.

    Each `timeout` is in seconds, and is the lab's if not given.
    """

    def __init__(
        self, guest: Guest, command: Command, options: list[str], args: list[str], input: bytes
    ) -> None:
        self.guest = guest
        self.args = args
        self._was_stopped = False
        with tempfile.TemporaryFile() as stdin:
            stdin.write(input)
            stdin.seek(0)
            self._exec = subprocess.Popen(
                command.line("vm", "exec", *options, guest.name, "--", *args),
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=command.environment,
            )
        self._stdout, self._stderr = map(
            _Output, filter(None, [self._exec.stdout, self._exec.stderr])
        )

    @property
    def returncode(self) -> int | None:
        """The status as `cnuas vm exec` gives it, or `None` while the command runs."""
        status = self._exec.poll()
        if status is None:
            return None
        self._stdout.reader.join()
        self._stderr.reader.join()
        return status if status >= 0 else 128 - status

    @property
    def stdout(self) -> str:
        """The standard output so far, read as UTF-8."""
        return decode(self.stdout_bytes)

    @property
    def stdout_bytes(self) -> bytes:
        """The standard output so far, byte for byte."""
        return bytes(self._stdout.data)

    @property
    def stderr(self) -> str:
        """The standard error so far, read as UTF-8."""
        return decode(bytes(self._stderr.data))

    def wait(self, *, timeout: float | None = None, check: bool = True) -> Process:
        """Waits for the command's end, and returns this object.

        After `timeout` the command is killed. With `check`, any status but 0 is an error.
        """
        __tracebackhide__ = True
        timeout = self._limit(timeout)
        try:
            self._exec.wait(timeout)
        except subprocess.TimeoutExpired:
            raise Timeout(self._report(f"was killed after {timeout:g} s")) from None
        finally:
            self.stop()
        if self._has_overflowed() or (check and self.returncode != 0):
            raise self._failure()
        # `vm exec` also exits with 1 if its guest is off. That must not pass for the command's
        # answer, as in `assert guest.run("grep", ..., check=False).returncode == 1`.
        if self.returncode == 1 and self.guest.state in ("down", "dead"):
            raise Error(self._report("could not run"))
        return self

    def stop(self) -> None:
        """Kills the command with all of its session, unless it has ended."""
        if self.returncode is None:
            self._was_stopped = True
            self._exec.kill()
            self._exec.wait()
            self._stdout.reader.join()
            self._stderr.reader.join()

    def wait_for_output(
        self, text: str | re.Pattern[str], *, timeout: float | None = None
    ) -> re.Match[str]:
        """Waits until standard output or error has this text, or a match of this pattern."""
        __tracebackhide__ = True
        pattern = re.compile(re.escape(text)) if isinstance(text, str) else text
        return self._await(
            lambda: pattern.search(self.stdout) or pattern.search(self.stderr),
            f"the output {text!r}",
            timeout,
        )

    def wait_for_tcp(self, port: int, *, timeout: float | None = None) -> Process:
        """Waits until the guest has a TCP listener on `port`, and returns this object."""
        __tracebackhide__ = True
        self._await_listing(
            ["cat", "/proc/net/tcp", "/proc/net/tcp6"],
            f":{port:04X} 0+:0000 0A ",
            f"a listener on TCP port {port}",
            timeout,
        )
        return self

    def wait_for_rdma_cm(self, port: int, *, timeout: float | None = None) -> Process:
        """Waits until the guest has an rdma_cm listener on `port`, and returns this object.

        The guest needs iproute2's `rdma`.
        """
        __tracebackhide__ = True
        self._await_listing(
            ["rdma", "resource", "show", "cm_id"],
            rf"state LISTEN .* src-addr \S+:{port:d}\b",
            f"a listener on rdma_cm port {port}",
            timeout,
        )
        return self

    def _await_listing(
        self, args: list[str], pattern: str, what: str, timeout: float | None
    ) -> None:
        __tracebackhide__ = True
        self._await(lambda: re.search(pattern, self.guest._query(*args)), what, timeout)

    def _await(self, condition: Callable[[], T | None], what: str, timeout: float | None) -> T:
        """Waits for `condition`, and gives up early if the command ends without it."""
        __tracebackhide__ = True

        def attempt() -> T | None:
            __tracebackhide__ = True
            # Look at the status first, so that the condition sees all output of an ended command.
            has_ended = self.returncode is not None
            result = condition()
            if has_ended and not result:
                raise self._failure(f" while waiting for {what}")
            return result

        timeout = self._limit(timeout)
        result = poll(attempt, timeout)
        if result is None:
            raise Timeout(self._report(f"ran for {timeout:g} s without {what}"))
        return result

    def _limit(self, timeout: float | None) -> float:
        return self.guest.lab.timeout if timeout is None else timeout

    def _has_overflowed(self) -> bool:
        return self._stdout.has_overflowed() or self._stderr.has_overflowed()

    def _outcome(self) -> str:
        if self._has_overflowed():
            return f"printed more than the limit of {MAX_OUTPUT_MIB} MiB"
        if self._was_stopped:
            return "was stopped"
        return "still runs" if self.returncode is None else f"exited with {self.returncode}"

    def _failure(self, when: str = "") -> CommandError:
        error = CommandError(self._report(self._outcome() + when))
        error.process = self
        return error

    def _headline(self, outcome: str) -> str:
        return f"{self.guest.name}: `{shlex.join(self.args)}` {outcome}"

    def _report(self, outcome: str) -> str:
        outputs = self._stdout.excerpt("stdout") + self._stderr.excerpt("stderr")
        return self._headline(outcome) + outputs

    def __str__(self) -> str:
        """The command, its outcome, and the end of its output."""
        return self._report(self._outcome())

    def __repr__(self) -> str:
        return f"<Process {self._headline(self._outcome())}>"

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()
