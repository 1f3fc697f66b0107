# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What the tests share. They test the installed wheel, with the command that $CNUAS names."""

import os
import tempfile
from pathlib import Path

import pytest

CACHE_HOME = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


@pytest.fixture
def run_dir(monkeypatch):
    """A folder for the labs that this test starts. The test fails if it leaves one there."""
    # pytest's own temporary folders have paths that are too long for a lab's sockets.
    with tempfile.TemporaryDirectory(prefix="cnuas-", dir="/tmp") as folder:
        monkeypatch.setenv("CNUAS_RUN_DIR", folder)
        yield Path(folder)
        assert os.listdir(folder) == []


@pytest.fixture
def project(pytester, run_dir, monkeypatch):
    """A user's project, in which `runpytest` starts a process of its own."""
    monkeypatch.setattr(pytester, "runpytest", pytester.runpytest_subprocess)
    # pytester changes HOME, and with it the cache that remembers whether KVM works.
    monkeypatch.setenv("XDG_CACHE_HOME", CACHE_HOME)
    return pytester
