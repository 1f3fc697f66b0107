# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Options, and finding the command. No guest boots."""

import json
import os
import random
import sys
from importlib import metadata, resources

import pytest

import cnuas
from cnuas._command import flags
from cnuas._pytest_settings import parse

USES_LAB = "def test_it(lab): pass"


@pytest.fixture
def recorder(project, monkeypatch):
    """Puts a script in the place of `cnuas`. Returns a function that gives each start's options."""
    script, log = project.path / "recorder", project.path / "starts"
    script.write_text(
        f"#!{sys.executable}\n"
        "import json, sys\n"
        "if sys.argv[3] == 'up':\n"
        f"    print(json.dumps(sorted(sys.argv[4:])), file=open({str(log)!r}, 'a'))\n"
        "    sys.exit('the recorder starts no lab')\n"
    )
    script.chmod(0o755)
    log.touch()
    monkeypatch.setenv("CNUAS", str(script))
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]


def test_the_wheel_is_typed_and_needs_nothing():
    assert resources.files("cnuas").joinpath("py.typed").is_file()
    assert metadata.requires("cnuas") is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"link": "wifi"}, '"wifi" is not a link layer'),
        ({"link": "--help"}, '"--help" is not a link layer'),
        ({"link": "$(true) 'x"}, r'"\$\(true\) \'x" is not a link layer'),
        ({"gpus": 9}, "0 to 8 GPUs"),
        ({"gpus": 0, "gpu_compat": ["cuda", "rocm"]}, "--gpu-compat needs a GPU"),
        ({"nodez": 2}, "unexpected argument '--nodez'"),
        ({"file": "-missing.toml"}, "-missing.toml"),
    ],
)
def test_a_bad_option_gets_the_commands_own_message(run_dir, options, message):
    with pytest.raises(cnuas.Error, match=message):
        cnuas.Lab(**options)


def test_a_labs_name_cannot_be_chosen(run_dir):
    with pytest.raises(cnuas.Error, match="name cannot be chosen"):
        cnuas.Lab(lab="mine")


def test_the_command_is_the_argument_or_the_variable_or_on_the_path(recorder, monkeypatch):
    real = os.environ["CNUAS"]
    with pytest.raises(cnuas.Error, match="cannot find the command 'absent/cnuas'"):
        cnuas.Lab(executable="absent/cnuas")
    with pytest.raises(cnuas.Error, match="the recorder starts no lab"):
        cnuas.Lab(nodes=1)
    monkeypatch.delenv("CNUAS")
    monkeypatch.setenv("PATH", os.path.dirname(real))
    with pytest.raises(cnuas.Error, match="put cnuas on PATH"):
        cnuas.Lab()
    os.rename(real, "cnuas")
    with pytest.raises(cnuas.Error, match="the recorder starts no lab"):
        cnuas.Lab(packages=["a", "b"], poll=True, gdb=False, share=None)
    assert recorder() == [["--nodes=1"], ["--packages=a,b", "--poll"]]


def test_the_source_closest_to_the_test_wins(project, recorder):
    project.makeini("[pytest]\ncnuas_lab =\n  nodes = 3\n  cpus = 1\n  --memory=1G\n  no-driver")
    project.makepyfile(
        """
        import pytest
        pytestmark = pytest.mark.cnuas(memory="3G", adapters=2)

        def test_module(lab): pass

        @pytest.mark.cnuas(adapters=4, no_driver=False, file="lab.toml", fresh=True, timeout=5)
        def test_marker(lab): pass

        @pytest.mark.cnuas(link="roce", timeout=None)
        @pytest.mark.parametrize("lab", [{"link": "ib", "nodes": None}], indirect=True)
        def test_parameter(lab): pass
        """
    )
    project.runpytest("--strict-markers", "--cnuas-lab", "cpus=2", "--cnuas-lab=memory=2G")
    assert recorder() == [
        ["--adapters=2", "--cpus=2", "--memory=3G", "--no-driver", "--nodes=3"],
        ["--adapters=4", "--cpus=2", "--file=lab.toml", "--memory=3G"],
        ["--adapters=2", "--cpus=2", "--link=ib", "--memory=3G", "--no-driver"],
    ]


def test_a_path_starts_where_it_was_written(project, recorder, monkeypatch):
    project.makeini("[pytest]\ncnuas_command = ./recorder\ncnuas_lab = share=inner")
    inner = project.mkdir("inner")
    (inner / "test_it.py").write_text(USES_LAB)
    (inner / "lab.toml").touch()
    (inner / "host").mkdir()
    monkeypatch.chdir(inner)
    monkeypatch.delenv("CNUAS")
    project.runpytest("--cnuas-lab=file=lab.toml", "--cnuas-lab=root=host")
    assert recorder() == [[f"--file={inner}/lab.toml", "--root=host", f"--share={inner}"]]


def test_a_lab_that_cannot_start_is_an_error_without_a_traceback(project):
    project.makepyfile(
        """
        import pytest
        def test_option(lab): pass
        @pytest.mark.cnuas("ib")
        def test_marker(lab): pass
        """
    )
    result = project.runpytest("--cnuas-lab=link=wifi")
    result.assert_outcomes(errors=2)
    result.stdout.fnmatch_lines(['*"wifi" is not a link layer*', "give the options by name*"])
    result.stdout.no_fnmatch_line("*_keeper.py*")


def test_a_project_with_a_lab_of_its_own_notices_nothing(project, recorder):
    project.makeconftest(
        """
        import pytest
        def pytest_addoption(parser):
            for name in ["lab", "root", "link", "nodes", "timeout", "artifacts"]:
                parser.addoption(f"--{name}")
                parser.addini(name, "")
        @pytest.fixture
        def lab(): return "ours"
        """
    )
    project.makepyfile(
        """
        import sys
        def test_passes(lab):
            assert lab == "ours"
            assert "cnuas.pytest_plugin" in sys.modules
            assert "cnuas._pytest_pool" not in sys.modules
        def test_fails(lab): assert False
        """
    )
    project.runpytest("-W", "error", "--lab=x").assert_outcomes(passed=1, failed=1)
    assert recorder() == []
    assert not (project.path / "cnuas-artifacts").exists()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (" link = ib\r", ["--link=ib"]),
        ("--no-driver", ["--no-driver"]),
        ("no_driver = True", ["--no-driver"]),
        ("poll=false", []),
        ('kernel-arguments = "a=1 b"', ["--kernel-arguments=a=1 b"]),
        ("root=oci:image:tag", ["--root=oci:image:tag"]),
    ],
)
def test_an_option_reads_as_people_type_it(tmp_path, line, expected):
    assert flags(parse([line], tmp_path)) == expected


def test_any_line_is_refused_or_stays_one_option(tmp_path):
    generator = random.Random(1)
    pieces = [*"-= \"'~/\0\n;é", "file", "root", "x", "true", "y" * 300]
    accepted = 0
    for _ in range(3000):
        line = "".join(generator.choices(pieces, k=generator.randrange(7)))
        try:
            [flag] = flags(parse([line], tmp_path))
        except cnuas.Error:
            continue
        assert flag.startswith("--")
        assert flag[2:].partition("=")[0].replace("-", "_").isidentifier()
        accepted += 1
    assert accepted > 100
