# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Requests that are too large, too many or too slow."""

import socket
from contextlib import ExitStack

import pytest
from server import LAB, Server, cnuas_json, wait_until

JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module", autouse=True)
def lab(api):
    api.run_job(
        "/labs", {"text": "format = 1\ncable = {rate = '1Gbit'}\n[[host]]\nname = 'h[1-2]'"}
    )


def status_of(api, request):
    with api.connect() as connection, connection.makefile("rb") as answer:
        connection.sendall(request)
        return int(answer.readline().split()[1])


def test_a_large_body_is_refused_before_it_is_sent(api):
    assert status_of(api, api.head("POST", "/labs", f"Content-Length: {(2 << 20) + 1}")) == 413
    upload = f"{LAB}/guests/vm-a/file?path=/big"
    assert status_of(api, api.head("PUT", upload, f"Content-Length: {(1 << 30) + 1}")) == 413


def test_a_large_body_of_unknown_length_is_refused_at_the_limit(api):
    head = api.head("POST", "/labs", "Transfer-Encoding: chunked")
    assert status_of(api, head + b"200001\r\n" + b" " * 0x200001) == 413


def test_a_large_head_is_refused(api):
    assert status_of(api, api.head("GET", "/labs", "Padding: " + "x" * (16 << 10))) == 431


def test_a_body_must_be_json_and_may_come_from_windows(api):
    form = {"Content-Type": "text/plain"}
    answer = api.request("POST", "/lab-files/check", b'{"example": "incast"}', form)
    assert answer.is_error(415, "unsupported_media_type")
    answer = api.request("POST", "/lab-files/check", b'{"example": }', JSON)
    assert answer.is_error(400, "invalid_input", "column 13")
    api.call("POST", "/lab-files/check", b'\xef\xbb\xbf{\r\n"example": "incast"\r\n}\r\n', JSON)


def test_streams_are_limited_and_short_calls_go_on(api):
    def can_stream():
        with api.open("GET", f"{LAB}/events") as response:
            return response.status == 200

    with ExitStack() as streams:
        for _ in range(32):
            assert streams.enter_context(api.open("GET", f"{LAB}/events")).status == 200
        assert api.request("GET", f"{LAB}/events").is_error(429, "busy", "32 streams")
        assert len(api.get(f"{LAB}/ports")) == len(cnuas_json("switch ports"))
    wait_until(can_stream)


def test_connections_are_limited_and_silent_ones_are_closed():
    with Server() as server, ExitStack() as stack:
        silent = [stack.enter_context(server.connect()) for _ in range(128)]
        assert status_of(server, b"") == 429
        assert all(connection.recv(1) == b"" for connection in silent)
        wait_until(lambda: status_of(server, server.head("GET", "/labs")) == 200)


def test_counters_have_a_shortest_interval_and_waits_a_longest(api):
    answer = api.request("GET", f"{LAB}/events?counters=1ms")
    assert answer.is_error(400, "invalid_input", "100ms")
    assert api.request("GET", "/jobs/1?wait=3601s").is_error(400, "invalid_input", "an hour")


def test_clients_that_read_nothing_do_not_hold_up_the_fabric(api):
    def sent():
        return api.get(f"{LAB}/ports/h1")[0]["counters"]["tx_bytes"]

    def captures():
        return [it for it in api.get(f"{LAB}/switches/switch")["captures"] if it["running"]]

    job = api.call("POST", f"{LAB}/traffic", {})
    with ExitStack() as stack:
        for path in f"{LAB}/ports/h1/capture", f"{LAB}/events?counters=100ms":
            connection = stack.enter_context(api.connect())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.sendall(api.head("GET", path))
        # Once the capture loses frames, every buffer between the switch and the client is full.
        wait_until(lambda: any(it["missed"] for it in captures()))
        goal = sent() + 100e6
        wait_until(lambda: sent() > goal)
        assert captures(), "the traffic has gone on only after the client was dropped"
    wait_until(lambda: not captures())
    assert api.call("POST", f"/jobs/{job['id']}/cancel")["state"] == "cancelled"
