# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""compare.py CNUAS NS3_PROGRAM ROUNDS

Runs a permutation on fat trees in both simulators, in turn and on one core, and prints a Markdown
table of medians. docs/simulation.md has the method.
"""

import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

# The ports of a switch, and the size of a flow. The small tree has as many bytes as the large one,
# or its runs would be too short to time.
TREES = [(4, "64MiB"), (16, "1MiB")]
MTUS = [1024, 4096]


def run_ours(cnuas, lab, mtu, output):
    """Returns packets a second, the whole command's seconds, and its peak memory in MiB."""
    command = [cnuas, "sim", "run", lab, "-o", output, "--set", f"workload.mtu={mtu}"]
    start = time.monotonic()
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    report = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    whole = time.monotonic() - start
    found = re.match(r"Forwarded (\d+) packets in ([\d.]+) s", report)
    if status != 0 or not found:
        sys.exit(report)
    return int(found[1]) / float(found[2]), whole, usage.ru_maxrss / 1024


def number(host):
    return int(host.removeprefix("host")) - 1


def run_ns3(program, k, mtu, output):
    """Runs the flows that our run has left in `output`, and returns packets a second."""
    with open(output / "flows.csv") as file:
        flows = list(csv.DictReader(file))
    lines = "".join(f"{number(it['from'])} {number(it['to'])} {it['bytes']}\n" for it in flows)
    report = subprocess.check_output([program, str(k), str(mtu)], input=lines, text=True)
    packets, seconds = report.split()
    return int(packets) / float(seconds)


def main(cnuas, ns3, rounds, folder):
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for k, size in TREES:
        options = f"fat-tree --k {k} --simulated --workload permutation --size {size}".split()
        (folder / f"{k}.toml").write_bytes(
            subprocess.check_output([cnuas, "lab", "generate", *options])
        )

    print("| MTU | Hosts | M packets/s | ns-3's | Times ns-3 | Of 16 hosts | Whole run | Memory |")
    print("|---|---|---|---|---|---|---|---|")
    for mtu in MTUS:
        runs = {k: [] for k, _ in TREES}
        for _ in range(rounds):
            ours = {k: run_ours(cnuas, folder / f"{k}.toml", mtu, folder / str(k)) for k in runs}
            for k, (rate, whole, memory) in ours.items():
                theirs = run_ns3(ns3, k, mtu, folder / str(k))
                runs[k].append((rate, theirs, rate / theirs, rate / ours[4][0], whole, memory))
        for k, rows in runs.items():
            rate, theirs, ratio, share, whole, memory = map(median, zip(*rows, strict=True))
            print(
                f"| {mtu:,} | {k**3 // 4:,} | {rate / 1e6:.2f} | {theirs / 1e6:.2f} | {ratio:.1f} "
                f"| {share:.0%} | {whole:.1f} s | {memory:.0f} MiB |",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(scratch))
