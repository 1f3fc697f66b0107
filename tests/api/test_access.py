# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Who may use the server."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from server import LAB, Server, cnuas_json

PAGES = ["/", "/docs"]


@pytest.fixture(scope="module")
def routes(api):
    """Each method and path, with values in the places of its parameters."""
    paths = api.get("/openapi.json", prefix="")["paths"]
    operations = [
        (method.upper(), re.sub(r"{\w+}", "1", path))
        for path, item in paths.items()
        for method in item
    ]
    assert len(operations) > 80
    others = ["/openapi.json", "/assets/dashboard.js", "/assets/docs.js", "/nowhere"]
    return operations + [("GET", path) for path in others] + [("POST", "/"), ("OPTIONS", "/docs")]


@pytest.mark.parametrize("authorization", [None, "Bearer", "Bearer wrong", "Basic {token}"])
def test_each_route_refuses_a_request_without_the_token(api, routes, authorization):
    headers = {
        "Authorization": authorization and authorization.format(token=api.token),
        "Cookie": f"token={api.token}",
    }
    for method, path in routes:
        answer = api.request(method, f"{path}?token={api.token}", headers=headers, prefix="")
        assert answer.is_error(401, "unauthorized", "token")


@pytest.mark.parametrize(
    "headers", [{"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Host": "rebound.test"}]
)
def test_each_route_refuses_another_site_even_with_the_token(api, routes, headers):
    for method, path in routes + [("GET", page) for page in PAGES]:
        answer = api.request(method, path, headers=headers, prefix="")
        assert answer.is_error(403, "forbidden")
        assert "Access-Control-Allow-Origin" not in answer.headers


@pytest.mark.parametrize("page", PAGES)
def test_a_page_without_the_token_is_the_sign_in_page(api, page):
    answer = api.request("GET", page, headers={"Authorization": None}, prefix="")
    assert answer.status == 401
    assert b"<form" in answer.body
    assert api.token.encode() not in answer.body
    assert "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]


def test_each_start_has_a_fresh_token_and_listens_on_loopback(api):
    with Server() as other:
        assert other.token != api.token
        assert other.link == f"http://127.0.0.1:{other.port}/#token={other.token}"
    assert "TLS" not in other.messages


def test_listening_beyond_loopback_warns_that_there_is_no_tls():
    own_network = ["unshare", "--user", "--map-root-user", "--net"]
    with Server("--host=0.0.0.0", launcher=own_network) as server:
        pass
    assert "there is no TLS" in server.messages


def test_a_port_that_is_taken_is_named(api):
    command = [os.environ["CNUAS"], "api", f"--port={api.port}"]
    outcome = subprocess.run(command, capture_output=True, text=True)
    assert outcome.returncode == 1
    assert f"cannot listen on port {api.port}" in outcome.stderr


def test_a_chosen_token_reaches_no_lab_and_the_lab_outlives_the_server(folder):
    before = set(folder.glob("cnuas-api.*"))
    with Server(CNUAS_API_TOKEN=" my-s3cret\n") as server:
        assert server.token == "my-s3cret"
        server.run_job("/labs", {"text": "format = 1\n[[host]]"})
        for pid in server.process.pid, server.get(LAB)["switch_pid"]:
            for name in "environ", "cmdline":
                assert b"my-s3cret" not in Path(f"/proc/{pid}/{name}").read_bytes()
        assert set(folder.glob("cnuas-api.*")) != before
    assert set(folder.glob("cnuas-api.*")) == before
    assert [lab["state"] for lab in cnuas_json("lab list")] == ["running"]
