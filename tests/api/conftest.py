# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A private folder for labs, and `cnuas api` over it. $CNUAS names the command."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from server import Server

SWEEP = Path(__file__).parent.parent / "src/sweep.sh"


@pytest.fixture(scope="module", autouse=True)
def folder():
    """Its labs are removed when the module's tests end, even by SIGKILL."""
    # pytest's own temporary folders have paths that are too long for a lab's sockets.
    path = Path(tempfile.mkdtemp(prefix="cnuas-", dir="/tmp"))
    with pytest.MonkeyPatch.context() as patch:
        (path / "run").mkdir()
        patch.setenv("CNUAS_RUN_DIR", str(path / "run"))
        patch.setenv("TMPDIR", str(path))
        patch.delenv("CNUAS_LAB", raising=False)
        patch.delenv("CNUAS_API_TOKEN", raising=False)
        command = ["sh", "-c", SWEEP.read_text(), os.environ["CNUAS"], path]
        with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
            yield path


@pytest.fixture(scope="module")
def api(folder):
    with Server() as server:
        yield server
