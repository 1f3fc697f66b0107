# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What pytest's ini file, command line and markers say about a test's lab."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pytest

from ._errors import Error

# The options whose value may be a path, each with its values that are no path.
_PATH_OPTIONS = {
    "file": [],
    "share": [],
    "root": ["host"],
    "kernel": ["standard", "full", "debug"],
    "kernel_config": [],
}
_BOOLEANS = {"true": True, "false": False}


def lab_options(request: pytest.FixtureRequest) -> dict[str, Any]:
    """The options from all sources. A source that is closer to the test overrides the others."""
    config = request.config
    markers = list(request.node.iter_markers("cnuas"))
    parameter = getattr(request, "param", {})
    if any(marker.args for marker in markers) or not isinstance(parameter, Mapping):
        raise Error('give the options by name: cnuas(link="ib"), or {"link": "ib"} as a parameter')
    sources = [
        parse(config.getini("cnuas_lab"), config.rootpath),
        parse(config.getoption("cnuas_lab") or [], config.invocation_params.dir),
        *(marker.kwargs for marker in reversed(markers)),
        parameter,
    ]
    options: dict[str, Any] = {}
    for source in sources:
        # A lab file lists its own guests, and `cnuas` refuses it together with --nodes.
        if source.get("file"):
            options.pop("nodes", None)
        options.update({name.replace("-", "_"): value for name, value in source.items()})
    return options


def parse(lines: Iterable[str], folder: Path) -> dict[str, str | bool]:
    """Reads lines like `link = ib`, `--link=ib` and `no-driver`. Paths start at `folder`."""
    options: dict[str, str | bool] = {}
    for line in lines:
        name, equals, value = (part.strip() for part in line.partition("="))
        name = name.lstrip("-").replace("-", "_")
        if not name.isidentifier():
            raise Error(f"{line!r} is not an option like link=ib or no-driver")
        if len(value) >= 2 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
        if value and name in _PATH_OPTIONS and value not in _PATH_OPTIONS[name]:
            path = folder / os.path.expanduser(value)
            # What is not there may be the name of an image. Otherwise `cnuas` reports it.
            value = str(path) if os.path.exists(path) else value
        options[name] = _BOOLEANS.get(value.lower(), value) if equals else True
    return options


def executable(config: pytest.Config) -> str | Path | None:
    """The `cnuas` command, if one is set. A name without a `/` is looked for on `PATH`."""
    text, folder = _setting(config, "cnuas_command")
    return folder / text if "/" in text else text or None


def artifacts_folder(config: pytest.Config) -> Path:
    text, folder = _setting(config, "cnuas_artifacts")
    return folder / text


def _setting(config: pytest.Config, name: str) -> tuple[str, Path]:
    """An option's value or else the ini key's, and the folder at which a relative path starts."""
    if text := config.getoption(name):
        return os.path.expanduser(text), config.invocation_params.dir
    return os.path.expanduser(config.getini(name)), config.rootpath
