# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Commands, files, traffic and injections, in a lab of two guests."""

import io
import json
import random
import tarfile

import pytest
from server import LAB, cnuas, cnuas_json, wait_until

A, B = f"{LAB}/guests/vm-a", f"{LAB}/guests/vm-b"


@pytest.fixture(scope="module", autouse=True)
def lab(api):
    job = api.run_job("/labs", {"memory": "512M"})
    assert "vm-b is ready." in job["log"]


def shell(api, guest, script, **options):
    return api.call("POST", f"{guest}/exec", {"command": ["sh", "-c", script], **options})


def test_a_command_has_its_input_environment_outputs_and_status(api):
    outcome = shell(
        api, A, 'cat; echo "$X $PWD" >&2; exit 3', stdin="é", env={"X": "$y"}, workdir="/usr"
    )
    assert (outcome["stdout"], outcome["stderr"], outcome["status"]) == ("é", "$y /usr\n", 3)
    outcomes = api.call("POST", f"{LAB}/exec", {"command": ["hostname"]})
    assert [it["stdout"] for it in outcomes] == ["vm-a\n", "vm-b\n"]


def test_a_command_ends_at_its_timeout_or_with_its_client(api):
    def sleeps():
        return shell(api, A, "grep -qx sleep /proc/[0-9]*/comm")["status"] == 0

    assert shell(api, A, "sleep 1000", timeout="100ms")["timed_out"]
    wait_until(lambda: not sleeps())
    body = json.dumps({"command": ["sleep", "1000"], "timeout": "1000s"}).encode()
    lines = "Content-Type: application/json", f"Content-Length: {len(body)}"
    with api.connect() as connection:
        connection.sendall(api.head("POST", f"{A}/exec", *lines) + body)
        wait_until(sleeps)
    wait_until(lambda: not sleeps())


def test_a_long_output_is_cut_and_says_so(api):
    outcome = shell(api, A, "yes | head -c 2000000")
    assert (len(outcome["stdout"]), outcome["truncated"], outcome["status"]) == (1 << 20, True, 0)


def test_a_file_goes_in_across_and_out_whole(api):
    content = random.Random(1).randbytes(3 << 20)
    api.call("PUT", f"{A}/file?path=/tmp/a%20b&executable=true", content)
    api.call("POST", f"{A}/copy", {"sources": ["/tmp/a b"], "to": "vm-b", "destination": "/tmp/c"})
    assert api.get(f"{B}/file?path=/tmp/c") == content
    assert shell(api, B, "test -x /tmp/c")["status"] == 0
    api.call("PUT", f"{B}/file?path=/tmp/c", b"")
    assert api.get(f"{B}/file?path=/tmp/c") == b""


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "file?path=/missing"),
        ("GET", "file?path=/etc/apt"),
        ("GET", "file?path=/dev/zero"),
        ("GET", "folder?path=/etc/hostname"),
        ("PUT", "file?path=/missing/file"),
        ("PUT", "file?path=/etc"),
        ("PUT", "file?path=/tmp/"),
        ("PUT", "folder?path=/tmp"),
    ],
)
def test_a_wrong_path_or_archive_is_the_clients_mistake(api, method, path):
    answer = api.request(method, f"{A}/{path}", b"text" if method == "PUT" else None)
    assert answer.status in (400, 404, 409), answer.body
    assert shell(api, A, "test ! -e /missing -a -d /etc")["status"] == 0


def test_a_folder_goes_in_and_out_and_its_links_stay_links(api):
    body = io.BytesIO()
    with tarfile.open(fileobj=body, mode="w") as archive:
        file, link = tarfile.TarInfo("inner/file"), tarfile.TarInfo("inner/link")
        file.size, link.type, link.linkname = 2, tarfile.SYMTYPE, "/etc/passwd"
        archive.addfile(file, io.BytesIO(b"hi"))
        archive.addfile(link)
    api.call("PUT", f"{A}/folder?path=/tmp", body.getvalue())
    assert shell(api, A, "stat -c %a /tmp")["stdout"] == "1777\n"
    with tarfile.open(fileobj=io.BytesIO(api.get(f"{A}/folder?path=/tmp/inner"))) as archive:
        assert archive.extractfile("file").read() == b"hi"
        assert archive.getmember("link").issym()


def test_the_commands_traffic_goes_by_rdma_and_leaves_no_process(api):
    def received():
        return api.get(f"{LAB}/counters?guest=vm-b")[0]["received_bytes"]

    before = received()
    wait_until(lambda: cnuas("workload run --to vm-b --duration 3s") or received() > before + 1e6)
    find = {"command": ["sh", "-c", "! grep -qx ib_send_bw /proc/[0-9]*/comm"]}
    wait_until(lambda: all(it["status"] == 0 for it in api.call("POST", f"{LAB}/exec", find)))


def test_an_injection_strikes_and_is_explained(api):
    injections = f"{LAB}/ports/vm-a/injections"
    api.call("POST", injections, {"fault": "call", "verb": "alloc_pd", "errno": "ENOMEM"})
    assert api.get(injections) == cnuas_json("inject list") != []
    assert shell(api, A, "ibv_rc_pingpong -g 1")["status"] != 0
    entries = api.get(f"{LAB}/explanations?guest=vm-a")["entries"]
    assert [it["text"] for it in entries] == [it["text"] for it in cnuas_json("explain vm-a")]
    assert any((it["call"] or {}).get("errno") == "ENOMEM" for it in entries)
    assert api.get(injections) == []


def test_a_trace_and_the_artifacts_can_be_downloaded(api):
    assert "traceEvents" in api.get(f"{LAB}/trace?duration=100ms")
    with tarfile.open(fileobj=io.BytesIO(api.get(f"{LAB}/artifacts"))) as archive:
        names = archive.getnames()
    assert any("vm-b" in name for name in names)
    assert "missing.txt" not in names


def test_a_guest_goes_down_and_comes_up(api):
    assert api.request("POST", f"{B}/up").is_error(409, "conflict", "already")
    api.call("POST", f"{B}/down")
    assert api.request("POST", f"{B}/exec", {"command": ["true"]}).is_error(409, "conflict", "vm-b")
    api.run_job(f"{B}/up", {"gpus": 1})
    assert [it["guest"] for it in api.get(f"{LAB}/gpus")] == ["vm-b"]
