# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Runs the command and its server, and talks HTTP with nothing but the standard library."""

import http.client
import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

DEADLINE = 200
LAB = "/labs/default"


def cnuas(line, *more):
    command = [os.environ["CNUAS"], *line.split(), *more]
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, timeout=DEADLINE
    ).stdout


def cnuas_json(line):
    return json.loads(cnuas(f"--json {line}"))


def wait_until(condition):
    end = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def is_error(self, status, kind, cause=""):
        error = json.loads(self.body)
        assert (self.status, error["kind"]) == (status, kind), error
        assert cause in error["message"]
        return True


class Server:
    def __init__(self, *options, launcher=(), cwd=None, **variables):
        self.process = subprocess.Popen(
            [*launcher, os.environ["CNUAS"], "api", "--json", "--port=0", *options],
            cwd=cwd,
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        line = self.process.stdout.readline()
        assert line, self.process.communicate()[1]
        announced = json.loads(line)
        self.url, self.token, self.link = (announced[key] for key in ("url", "token", "link"))
        self.port = urlsplit(self.url).port

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.messages = self.process.communicate(timeout=DEADLINE)[1]
        assert self.process.returncode == 0, self.messages
        assert "panicked" not in self.messages

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), DEADLINE)

    def head(self, method, path, *lines):
        """The start of a request, for tests that send it by hand."""
        lines = ["Host: localhost", f"Authorization: Bearer {self.token}", *lines]
        return "\r\n".join([f"{method} /api/v1{path} HTTP/1.1", *lines, "", ""]).encode()

    @contextmanager
    def open(self, method, path, body=None, headers=(), prefix="/api/v1"):
        """Yields the response, unread. A header whose value is None is left out."""
        defaults = {"Authorization": f"Bearer {self.token}"}
        if isinstance(body, dict):
            body, defaults["Content-Type"] = json.dumps(body), "application/json"
        headers = {name: it for name, it in {**defaults, **dict(headers)}.items() if it is not None}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE)
        try:
            connection.request(method, prefix + path, body, headers)
            with connection.getresponse() as response:
                yield response
        finally:
            connection.close()

    def request(self, *arguments, **options):
        with self.open(*arguments, **options) as response:
            return Answer(response.status, response.headers, response.read())

    def call(self, *arguments, **options):
        """Makes a request that must succeed. Returns its JSON, or else its bytes."""
        answer = self.request(*arguments, **options)
        assert answer.status < 300, answer.body
        is_json = answer.headers["Content-Type"] == "application/json"
        return json.loads(answer.body) if is_json else answer.body

    def get(self, path, **options):
        return self.call("GET", path, **options)

    def run_job(self, path, body):
        job = self.call("POST", path, body)
        job = self.get(f"/jobs/{job['id']}?wait={DEADLINE}s")
        assert job["state"] == "succeeded", job
        return job
