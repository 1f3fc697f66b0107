# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Finding the `cnuas` command, building its arguments, and running it."""

from __future__ import annotations

import json
import logging
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any, Union

from ._errors import Error

StrPath = Union[str, "os.PathLike[str]"]
Argument = Union[StrPath, float]
OptionValue = Union[Argument, bool, Sequence[str], None]

log = logging.getLogger("cnuas")


class Command:
    """The `cnuas` command, bound to one lab."""

    def __init__(self, executable: StrPath | None, lab: str) -> None:
        self._prefix = [_find(executable), f"--lab={lab}"]
        # The lab must stay reachable when a test changes this process's environment or folder.
        self.environment = dict(os.environ)
        if run_dir := os.environ.get("CNUAS_RUN_DIR"):
            self.environment["CNUAS_RUN_DIR"] = host_path(run_dir)

    def line(self, *arguments: str) -> list[str]:
        """The whole command line that has these arguments."""
        return [*self._prefix, *arguments]

    def run(self, *arguments: str) -> str:
        """Returns the command's output, or raises its message."""
        done = subprocess.run(
            self.line(*arguments),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=self.environment,
        )
        messages = decode(done.stderr).rstrip()
        if done.returncode != 0:
            raise Error(f"`cnuas {shlex.join(arguments)}` failed:\n{messages}")
        for message in messages.splitlines():
            log_message(message)
        return decode(done.stdout)

    def listing(self, *arguments: str) -> list[dict[str, Any]]:
        """The rows of a listing, such as `vm list`."""
        rows: list[dict[str, Any]] = json.loads(self.run("--json", *arguments))
        return rows


def _find(executable: StrPath | None) -> str:
    wanted = os.path.expanduser(executable or os.environ.get("CNUAS") or "cnuas")
    found = shutil.which(wanted)
    if found is None:
        raise Error(
            f"cannot find the command {wanted!r}; put cnuas on PATH, or set CNUAS to its path"
        )
    return host_path(found)


def log_message(line: str) -> None:
    """Logs a line that `cnuas` has written to its standard error."""
    log.log(logging.WARNING if line.startswith("warning:") else logging.INFO, "%s", line)


def decode(output: bytes | bytearray) -> str:
    return output.decode(errors="replace")


def word(argument: Argument) -> str:
    """The text of one argument. `str` alone would turn a stray list or `None` into text too."""
    if isinstance(argument, (str, os.PathLike)):
        return os.fspath(argument)
    if isinstance(argument, (int, float)):
        return str(argument)
    raise TypeError(f"each argument must be one string, path or number, and not {argument!r}")


def host_path(path: StrPath) -> str:
    """An absolute path, which `cnuas` can take neither for an option nor for `GUEST:PATH`.

    Unlike `os.path.abspath`, this keeps a final `/` or `/.`, which matter to a copy.
    """
    return os.fspath(path) if os.path.isabs(path) else os.path.join(os.getcwd(), path)


def flags(options: Mapping[str, OptionValue]) -> list[str]:
    """Turns `{"no_driver": True, "nodes": 3}` into `["--no-driver", "--nodes=3"]`.

    The `=` keeps a value that starts with `-` from being read as another option.
    """
    words = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is None or value is False:
            continue
        if value is True:
            words.append(flag)
        elif isinstance(value, Sequence) and not isinstance(value, str):
            words.append(f"{flag}={','.join(map(word, value))}")
        else:
            words.append(f"{flag}={word(value)}")
    return words
