# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Has schemathesis send valid and invalid requests to every operation, against real labs.

Random names reach nothing, so most requests are aimed at something that exists. Requests may name
any file, device or image, so `make test-schema` runs this with no network, in an empty folder.
"""

import json
import random
import threading
from collections import Counter
from pathlib import Path

import pytest
import schemathesis
from hypothesis import HealthCheck, settings
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks
from server import DEADLINE, Server, cnuas

EXAMPLES = 200
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]

LABS = {
    "guests": "memory = '512M'\ngpus = 1\n[[guest]]\nname = 'vm-a'\n[[guest]]\nname = 'vm-b'",
    "ethernet": "[[host]]\nname = 'h[1-2]'\n[[workload]]\npattern = 'all-to-all'\nsize = '4KiB'",
    "infiniband": "link = 'ib'\n[[host]]\nname = 'h[1-2]'",
}
# These operations need guests. The others get a lab of simulated hosts, made anew for each.
NEED_GUESTS = ("/guests", "/exec", "/injections", "/counters", "/gpus", "/trace", "/artifacts")
NEED_INFINIBAND = ("/lft", "/manager", "/path", "/partitions")

# No random request to these is valid, so some get these parts instead.
VALID = {
    "calibrate": {
        "body": {
            "outputs": [Path("lab/simulator/profiles/connectx-4.txt").read_text()],
            "rate": "100Gbit",
        }
    },
    "copy_to_guest": {"body": {"sources": ["/etc/hostname"], "to": "vm-a", "destination": "/tmp"}},
    "download_file": {"query": {"path": "/etc/hostname"}},
    "download_folder": {"query": {"path": "/etc/apt"}},
    "find_path": {"query": {"from": "h1", "to": "h2"}},
    "inject_fault": {"body": {"fault": "call", "verb": "alloc_pd", "errno": "ENOMEM"}},
    "upload_folder": {"query": {"path": "/tmp"}, "body": bytes(1024)},
}

schema = schemathesis.openapi.from_dict(json.loads(cnuas("api --openapi")))


@pytest.fixture(scope="module")
def api(folder):
    work = folder / "work"
    work.mkdir()
    with Server(cwd=work) as server:
        yield server


@pytest.fixture(scope="module")
def statuses():
    """Counts the answers by operation and status, and reports how far the requests have come."""
    counter = Counter()
    yield counter
    succeeded = {operation for operation, status in counter if status < 300}
    successes = sum(count for (_, status), count in counter.items() if status < 300)
    print(f"\n{successes} of {counter.total()} requests succeeded. These operations refused all:")
    print(*sorted({operation for operation, _ in counter} - succeeded), sep="\n")


@pytest.fixture(autouse=True)
def fresh_labs(api):
    yield
    for lab in api.get("/labs"):
        if lab["name"] != "guests":
            api.call("DELETE", f"/labs/{lab['name']}")


def started(api, lab):
    if api.request("GET", f"/labs/{lab}").status == 404:
        api.run_job("/labs", {"name": lab, "text": f"format = 1\n{LABS[lab]}"})
    return lab


def simulation(api):
    for job in api.get("/jobs"):
        if (job["kind"], job["state"]) == ("simulation", "succeeded"):
            return job["id"]
    return api.run_job("/simulations", {"example": "ecmp", "set": ["workload.size=64KiB"]})["id"]


def aim(api, case, choices):
    """Puts the names of real things in most requests."""
    path = case.operation.path
    if any(part in path for part in NEED_GUESTS):
        lab, ports = "guests", ["vm-a", "all"]
    else:
        lab = "infiniband" if any(part in path for part in NEED_INFINIBAND) else "ethernet"
        ports = ["h1", "switch:5", "switch:6"]
    if path.endswith("/detach"):
        api.request("POST", f"/labs/{started(api, lab)}/ports/switch:5/bare")
    real = {
        "lab": lambda: started(api, lab),
        "guest": lambda: "vm-a",
        "switch": lambda: "switch",
        "port": lambda: choices.choice(ports),
        "job": lambda: simulation(api),
        "pkey": lambda: "0x10",
    }
    for name in case.path_parameters or ():
        if name in real and choices.random() < 0.9:
            case.path_parameters[name] = real[name]()
    # The other operations need vm-a.
    if path.endswith(("/up", "/down")):
        case.path_parameters["guest"] = "vm-b"
    if choices.random() < 0.2:
        for part, value in VALID.get(case.operation.definition.raw["operationId"], {}).items():
            setattr(case, part, value)


def shorten(case):
    """A valid time could be an hour, and a stream could have no end."""
    path, query = case.operation.path, dict(case.query or {})
    for name in "duration", "wait":
        if name in query or (name == "duration" and path.endswith("/capture")):
            query[name] = "20ms"
    if "follow" in query:
        query["follow"] = "false"
    case.query = query
    if path.endswith("/exec") and isinstance(case.body, dict):
        case.body["timeout"] = "1s"


@schema.parametrize()
@settings(
    max_examples=EXAMPLES, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
def test_no_server_error_and_no_answer_outside_the_schema(api, statuses, case):
    aim(api, case, random.Random(repr((case.path_parameters, case.query, case.body))))
    shorten(case)
    # Events end only with their lab.
    end = threading.Timer(0.3, api.request, ["DELETE", "/labs/ethernet"])
    if case.operation.path.endswith("/events"):
        end.start()
    headers = {"Authorization": f"Bearer {api.token}"}
    response = case.call(base_url=api.url, headers=headers, timeout=DEADLINE)
    end.cancel()
    if end.is_alive():
        end.join()
    statuses[case.operation.label, response.status_code] += 1
    if response.status_code == 202:
        job = api.call("POST", f"/jobs/{response.json()['id']}/cancel")
        assert (job["error"] or {}).get("kind") != "internal", job
    case.validate_response(response, checks=CHECKS)
