# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The `lab` fixture's life in a user's project, with real labs."""

from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[3] / "examples/pytest/test_loss.py"
ONE_GUEST = "--cnuas-lab=nodes=1"

# Writes each test's lab to the file `labs`.
RECORDS_LABS = """
    import pytest
    @pytest.fixture(autouse=True)
    def record(lab):
        with open("labs", "a") as file:
            print(lab.name, file=file)
"""


def labs_used(project):
    """For each test in order, the number of its lab: 0 for the first that was used, and so on."""
    names = (project.path / "labs").read_text().split()
    return [list(dict.fromkeys(names)).index(name) for name in names]


def test_tests_share_a_clean_lab_and_a_failure_leaves_artifacts(project):
    project.makeconftest(RECORDS_LABS)
    project.makefile(
        ".toml",
        lab="""
        [[guest]]
        startup = "sleep 2000 &"
        [port.vm-a.fault]
        duplicate = "0.25%"
        drop = { opcode = "UD_SEND_ONLY", nth = 300 }
        seed = 7
        """,
    )
    project.makepyfile(
        test_user="""
        def test_makes_a_mess(lab):
            guest = lab["vm-a"]
            guest.start("rping", "-s").wait_for_rdma_cm(7174)
            guest.run("rping", "-c", "-a", guest.address, "-C", 1)
            assert lab.rdma_bytes().sent > 0
            guest.start("sleep", 1000)
            lab.fault(guest, clear=True, loss="50%")

        def test_finds_none(lab):
            [row] = lab.listing("switch", "fault", "vm-a")
            fault = row["fault"]
            assert (fault["loss"], fault["duplicate"], fault["seed"]) == ("0%", "0.25%", 7)
            assert fault["drop"] == {"opcode": "UD_SEND_ONLY", "nth": 300}
            assert lab["vm-a"].run("pgrep", "-a", "sleep").stdout.split()[2:] == ["2000"]
            assert lab.rdma_bytes().sent == 0

        def test_fails(lab):
            lab["vm-a"].start("sh", "-c", "echo served; sleep 1000").wait_for_output("served")
            lab["vm-a"].run("sh", "-c", "echo a clue >/dev/kmsg; echo oh no >&2; exit 5")
        """
    )
    earlier = project.path / "cnuas-artifacts/test_user.py-test_fails"
    earlier.mkdir(parents=True)

    result = project.runpytest("--cnuas-lab=file=lab.toml", "--junit-xml=junit.xml")

    result.assert_outcomes(passed=2, failed=1)
    assert labs_used(project) == [0, 0, 0]
    folder = Path(f"{earlier}.2")
    result.stdout.fnmatch_lines(["E *exited with 5", "E *oh no", f"*artifacts are in {folder}"])
    assert str(folder) in (project.path / "junit.xml").read_text()
    assert sorted(folder.parent.iterdir()) == [earlier, folder]
    assert "a clue" in (folder / "vm-a.kernel.log").read_text()
    commands = (folder / "commands.log").read_text()
    assert "still runs\n--- stdout ---\nserved" in commands
    assert "rping" not in commands


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "outcome"),
    [
        ("assert False", "failed"),
        ("pytest.xfail()", "xfailed"),
        ("guest.run('reboot', check=False)", "passed"),
        ("guest.run('rmmod', 'cnuas_ib')", "passed"),
        ("guest.run('pkill', 'sleep')", "passed"),
        ("os.kill(lab.listing('vm', 'list')[0]['pid'], 9)", "passed"),
        ("lab.close()", "passed"),
    ],
)
def test_a_damaged_lab_is_replaced(project, damage, outcome):
    project.makeconftest(RECORDS_LABS)
    project.makefile(".toml", lab='[[guest]]\nstartup = "sleep 2000 &"')
    project.makepyfile(
        f"""
        import os, pytest
        def test_damages(lab):
            guest = lab["vm-a"]
            {damage}
        def test_next(lab):
            lab["vm-a"].run("ibv_devinfo", "-d", "cnuas0")
        """
    )
    outcomes = {"passed": 2} if outcome == "passed" else {"passed": 1, outcome: 1}
    project.runpytest("--cnuas-lab=file=lab.toml").assert_outcomes(**outcomes)
    assert labs_used(project) == [0, 1]


@pytest.mark.slow
def test_a_guest_that_is_off_answers_nothing_and_still_leaves_its_console(project):
    project.makepyfile(
        """
        import pytest
        @pytest.fixture
        def fails_in_teardown(lab):
            yield
            lab["vm-a"].down()
            lab["vm-a"].run("false", check=False)

        def test_it(lab, fails_in_teardown):
            guest = lab["vm-a"]
            guest.start("rping", "-s").wait_for_rdma_cm(7174)
            guest.run("rping", "-c", "-a", guest.address, "-C", 1)
            lab.reset()
            lab.zero_counters()
            guest.run("sh", "-c", "rmmod cnuas_ib cnuas_net && cnuas-load")
            assert set(guest.counters().values()) == {0}
            guest.down()
            guest.up()
            assert guest.rdma_bytes().sent == 0
            guest.run("sh", "-c", "echo '<0>last words' >/dev/kmsg")
            lab.wait_until(lambda: "last words" in guest.console())
        """
    )
    result = project.runpytest(ONE_GUEST, "--cnuas-artifacts=kept")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["E *`false` could not run", "E *down*", "*artifacts are in *"])
    [console] = project.path.glob("kept/*/vm-a.console.log")
    assert "last words" in console.read_text()


@pytest.mark.slow
def test_options_choose_the_lab_and_a_fresh_one_is_not_shared(project):
    project.makeconftest(RECORDS_LABS)
    project.makepyfile(
        """
        import pytest
        @pytest.mark.parametrize("lab", [{"link": "roce"}, {"link": "ib"}] * 2, indirect=True)
        def test_cable(lab):
            assert "PORT_ACTIVE" in lab["vm-a"].run("ibv_devinfo").stdout
            lab.fault("vm-a", down=True)
            lab.wait_until(lambda: "PORT_DOWN" in lab["vm-a"].run("ibv_devinfo").stdout)

        @pytest.mark.cnuas(link="ib", fresh=True)
        def test_fresh(lab):
            assert len(lab.listing("lab", "list")) == 2

        @pytest.mark.cnuas(link="ib")
        def test_after(lab): pass
        """
    )
    project.runpytest(ONE_GUEST).assert_outcomes(passed=6)
    assert labs_used(project) == [0, 1, 0, 1, 2, 1]


@pytest.mark.slow
def test_each_worker_of_xdist_has_its_own_lab(project, monkeypatch):
    monkeypatch.setenv("CNUAS_LAB", "the-users-own")
    project.makeconftest(RECORDS_LABS)
    project.makepyfile("def test_it(lab): lab['vm-a'].run('false')")
    result = project.runpytest(ONE_GUEST, "--dist=each", "--tx=2*popen")
    result.assert_outcomes(failed=2)
    result.stdout.fnmatch_lines(["*artifacts are in *"] * 2)
    assert labs_used(project) == [0, 1]
    assert len(list(project.path.glob("cnuas-artifacts/*/commands.log"))) == 2


@pytest.mark.slow
def test_the_example_passes_on_infiniband(project):
    project.makepyfile(EXAMPLE.read_text())
    project.runpytest("--cnuas-lab=link=ib").assert_outcomes(passed=1)


@pytest.mark.slow
def test_a_guest_on_the_hosts_root_runs_this_python_and_is_reused(project):
    project.makepyfile(version="import sys; print(sys.version)")
    project.makeconftest(RECORDS_LABS)
    project.makepyfile(
        """
        import pytest, sys
        @pytest.mark.parametrize("turn", [1, 2])
        def test_it(lab, turn):
            done = lab["vm-a"].run(sys.executable, "version.py")
            assert done.stdout.strip() == sys.version
        """
    )
    project.runpytest(ONE_GUEST, "--cnuas-lab=root=host").assert_outcomes(passed=2)
    assert labs_used(project) == [0, 0]
