# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Labs, switches and simulations, with simulated hosts."""

import json
import re

import pytest
from server import LAB, cnuas, cnuas_json, wait_until

TWO_HOSTS = "format = 1\ncable = {rate = '1Gbit'}\n[[host]]\nname = 'h[1-2]'\n"


@pytest.fixture
def lab(api):
    api.run_job("/labs", {"text": TWO_HOSTS})
    yield
    cnuas("lab down")


def events_of(response):
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "kind", "cause"),
    [
        ("GET", "/labs/other", None, 404, "not_found", "other"),
        ("GET", "/labs/a%20b", None, 400, "invalid_input", "a b"),
        ("GET", f"{LAB}/guests/vm-z", None, 404, "not_found", "vm-z"),
        ("GET", f"{LAB}/switches/spine/fdb", None, 404, "not_found", "spine"),
        ("GET", "/jobs/999", None, 404, "not_found", "999"),
        ("PUT", "/labs", None, 405, "method_not_allowed", "PUT"),
        ("POST", "/labs", {}, 409, "conflict", "exists"),
        ("POST", "/labs", {"name": "b", "node": 2}, 400, "invalid_input", "`node`"),
        ("POST", "/labs", {"name": "b", "text": "\nmemroy = 1"}, 400, "invalid_input", "line 2"),
        ("POST", "/labs", {"name": "b", "example": "../x"}, 400, "invalid_input", "incast"),
        ("PATCH", f"{LAB}/ports/h1/shaping", {"rate": "fast"}, 400, "invalid_input", "fast"),
        ("PATCH", f"{LAB}/ports/h1/fault", {"los": "1%"}, 400, "invalid_input", "`los`"),
    ],
)
def test_an_error_has_its_status_and_names_its_cause(
    api, lab, method, path, body, status, kind, cause
):
    assert api.request(method, path, body).is_error(status, kind, cause)


@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("/labs", "lab list"),
        (f"{LAB}/graph", "lab graph"),
        (f"{LAB}/ports", "switch ports"),
        (f"{LAB}/workloads", "workload list"),
        ("/system/inventory", "system inventory"),
        ("/system/versions", "system versions"),
    ],
)
def test_an_answer_is_the_commands_json(api, lab, path, command):
    wait_until(lambda: api.get(path) == cnuas_json(command))


def test_patch_keeps_other_values_and_put_resets_them(api, lab):
    def shaping():
        values = cnuas_json("switch ports h1")[0]["settings"]["shaping"]
        return values.get("rate"), values.get("delay")

    api.call("PATCH", f"{LAB}/ports/h1/shaping", {"delay": " 2 ms"})
    assert shaping() == ("1Gbit", "2ms")
    api.call("PUT", f"{LAB}/ports/h1/shaping", {"rate": "10000Mb/s"})
    assert shaping() == ("10Gbit", None)


def test_events_and_counters_stream_until_the_lab_ends(api, lab):
    with api.open("GET", f"{LAB}/events?counters=100ms") as response:
        events = events_of(response)
        job = api.call("POST", f"{LAB}/traffic", {"pattern": "permutation"})
        assert any(it["event"] == "counters" and it["ports"][0]["tx_gbps"] > 0 for it in events)
        api.call("PATCH", f"{LAB}/ports/h2/fault", {"down": True})
        assert any(it["event"] == "link" and it["state"] == "down" for it in events)
        api.call("DELETE", LAB)
        assert list(events)[-1]["event"] == "removed"
    assert api.get(f"/jobs/{job['id']}?wait=200s")["state"] != "running"


def test_metrics_are_in_the_format_of_prometheus(api, lab):
    api.run_job(f"{LAB}/traffic", {"duration": "200ms"})
    lines = api.get("/metrics", prefix="").decode().splitlines()
    samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    assert len(samples) == sum(not line.startswith("#") for line in lines)
    for series in samples:
        name = re.fullmatch(r'(cnuas_\w+){(\w+="[^"\\]*",?)+}', series)[1]
        assert f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}" in lines
    sent = 'cnuas_port_transmit_bytes_total{lab="default",switch="switch",port="0",peer="h1"}'
    assert 0 < int(samples[sent]) <= api.get(f"{LAB}/ports/h1")[0]["counters"]["tx_bytes"]
    assert samples['cnuas_lab_up{lab="default"}'] == "1"


def test_a_path_between_simulated_hosts_follows_the_forwarding_tables(api):
    text = cnuas("lab generate fat-tree --k 4 --simulated --link ib")
    api.run_job("/labs", {"name": "tree", "text": text})
    path = "/labs/tree/path?from=host1&to=host16"
    wait_until(lambda: api.request("GET", path).status == 200)
    hops = api.get(path)
    assert [it["switch"][:3] for it in hops] == ["edg", "agg", "cor", "agg", "edg"]
    lid = api.get("/labs/tree/ports/host16")[0]["infiniband"]["lid"]
    for hop in hops:
        routes = api.get(f"/labs/tree/switches/{hop['switch']}/lft")["linear"]
        assert {"lid": lid, "ib_port": hop["out_port"] + 1} in routes
    api.call("DELETE", "/labs/tree")


def test_a_simulation_has_the_commands_results(api, folder):
    job = api.run_job(
        "/simulations", {"example": "ecmp", "set": ["workload.size=64KiB"], "seed": 7}
    )
    cnuas("sim run examples/ecmp.toml --set workload.size=64KiB --seed 7 -o", folder / "ecmp")
    path = f"/simulations/{job['id']}"
    assert api.get(f"{path}/files/flows.csv") == (folder / "ecmp/flows.csv").read_bytes()
    assert api.request("GET", f"{path}/files/..%2Fexamples").is_error(404, "not_found")


def test_a_failed_job_has_the_cause(api):
    job = api.call("POST", "/simulations", {"example": "ecmp", "set": ["workload.sise=1"]})
    job = api.get(f"/jobs/{job['id']}?wait=200s")
    assert (job["state"], job["error"]["kind"]) == ("failed", "invalid_input")
    assert "sise" in job["error"]["message"]


def test_a_generated_file_is_the_commands_and_passes_the_check(api):
    text = api.call("POST", "/lab-files/generate/fat-tree", {"k": 4, "simulated": True}).decode()
    assert text == cnuas("lab generate fat-tree --k 4 --simulated")
    assert len(api.call("POST", "/lab-files/graph", {"text": text})["nodes"]) == 16 + 20


def test_a_cancelled_start_leaves_nothing(api):
    job = api.call("POST", "/labs", {"nodes": 1})
    wait_until(lambda: api.get(f"/jobs/{job['id']}")["progress"] > 0)
    assert api.call("POST", f"/jobs/{job['id']}/cancel")["state"] == "cancelled"
    assert api.get("/labs") == []
