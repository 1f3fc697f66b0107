# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""No lab outlives the process that has started it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import cnuas
from cnuas._waiting import poll

DEADLINE = 200


def eventually(condition):
    result = poll(condition, DEADLINE)
    assert result
    return result


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def signal_when(is_ready, args, number):
    """Runs Python, and signals its whole process group as a terminal or a CI runner would."""
    # Reset signals, in case whoever runs the tests ignores them.
    command = ["env", "--default-signal", sys.executable, *args]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True) as python:
        try:
            eventually(lambda: python.poll() is not None or is_ready())
            assert python.returncode is None
        finally:
            os.killpg(python.pid, number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_start_is_interrupted(project, number):
    script, log = project.path / "hangs", project.path / "log"
    script.write_text("#!/bin/sh\necho $3 $$ >>log\n[ $3 = down ] || exec sleep 1000\n")
    script.chmod(0o755)
    log.touch()
    signal_when(log.read_text, ["-c", "import cnuas; cnuas.Lab(executable='./hangs')"], number)
    eventually(lambda: "down" in log.read_text())
    assert has_ended(log.read_text().split()[1])


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_pytest_is_ended_in_a_test(project, run_dir, number):
    project.makepyfile(
        """
        import json, pathlib
        def test_it(lab):
            [guest], [switch] = lab.listing("vm", "list"), lab.listing("lab", "list")
            pathlib.Path("draft").write_text(json.dumps([guest["pid"], switch["switch_pid"]]))
            pathlib.Path("draft").rename("pids")
            lab["vm-a"].run("sleep", 1000)
        """
    )
    pids = project.path / "pids"
    signal_when(pids.exists, ["-m", "pytest", "--cnuas-lab=nodes=1"], number)
    eventually(lambda: not any(run_dir.iterdir()))
    assert all(map(has_ended, json.loads(pids.read_text())))


@pytest.mark.slow
def test_a_with_block_removes_its_lab_although_a_forked_child_lives(run_dir):
    with cnuas.Lab(nodes=1, no_driver=True) as lab:
        [guest] = lab.listing("vm", "list")
        # Such a child has all our descriptors, the keeper's pipe among them.
        child = subprocess.Popen(["sleep", "1000"], pass_fds=[lab._keeper._shell.stdin.fileno()])
        background = lab["vm-a"].start("sleep", 1000)
    with child:
        child.kill()
    assert has_ended(guest["pid"])
    assert background.returncode == 137
    with pytest.raises(cnuas.Error, match=lab.name):
        lab["vm-a"].run("true")
