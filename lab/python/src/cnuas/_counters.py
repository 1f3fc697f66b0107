# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A lab's counters, less what they had counted at some earlier time."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._command import Command
from ._errors import Error


@dataclass(frozen=True)
class RdmaBytes:
    """Bytes of payload that have gone by RDMA. TCP and other IP traffic do not count."""

    sent: int
    received: int


@dataclass(frozen=True)
class PortCounters:
    """The traffic of one or more switch ports. `rx` enters the switch, and `tx` leaves it."""

    rx_frames: int
    rx_bytes: int
    tx_frames: int
    tx_bytes: int
    drops: dict[str, int]
    """Frames dropped, by reason, such as `fault_loss`."""
    faults: dict[str, int]
    """Frames that a fault has `corrupted`, `duplicated` or `reordered`."""


class _Adapter(NamedTuple):
    guest: str
    device: str
    qemu_pid: int | None
    """Tells the adapters of a guest that was started again, which count from 0, from the old."""


class Counters:
    """Reads a lab's counters, which count from the last call of `zero`."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._ports_at_zero: dict[tuple[str, int], dict[str, Any]] = {}
        self._adapters_at_zero: dict[_Adapter, dict[str, int]] = {}

    def zero(self) -> None:
        self._ports_at_zero = self._read_ports("all")
        self._adapters_at_zero = self._read_adapters()

    def ports(self, port: str) -> PortCounters:
        traffic = dict.fromkeys(["rx_frames", "rx_bytes", "tx_frames", "tx_bytes"], 0)
        drops: Counter[str] = Counter()
        faults: Counter[str] = Counter()
        for key, now in self._read_ports(port).items():
            before = self._ports_at_zero[key]
            for name in traffic:
                traffic[name] += now[name] - before[name]
            for name, sums in [("drops", drops), ("faults", faults)]:
                sums.update(now[name])
                sums.subtract(before[name])
        # A Counter would answer 0 for a misspelt reason, and a dict raises KeyError.
        return PortCounters(**traffic, drops=dict(drops), faults=dict(faults))

    def adapters(self, guest: str | None = None, device: str | None = None) -> dict[str, int]:
        """The sums over all adapters, those of one guest, or one adapter."""
        sums: Counter[str] = Counter()
        for adapter, now in self._read_adapters().items():
            if guest in (None, adapter.guest) and device in (None, adapter.device):
                sums.update(now)
                sums.subtract(_still_counted(self._adapters_at_zero.get(adapter, {}), now))
        if not sums:
            raise Error(f"{guest or 'each guest'} is down, or has no {device or 'adapter'}")
        return dict(sums)

    def rdma_bytes(self, guest: str | None = None, device: str | None = None) -> RdmaBytes:
        sums = self.adapters(guest, device)
        return RdmaBytes(sums["rdma_bytes_sent"], sums["rdma_bytes_received"])

    def _read_ports(self, port: str) -> dict[tuple[str, int], dict[str, Any]]:
        rows = self._command.listing("switch", "ports", "--", port)
        return {(row["switch"], row["port"]): row["counters"] for row in rows}

    def _read_adapters(self) -> dict[_Adapter, dict[str, int]]:
        pids = {row["name"]: row["pid"] for row in self._command.listing("vm", "list")}
        adapters = {}
        for row in self._command.listing("vm", "counters"):
            guest, device = row.pop("guest"), row.pop("device")
            adapters[_Adapter(guest, device, pids[guest])] = row
        return adapters


def _still_counted(before: dict[str, int], now: dict[str, int]) -> dict[str, int]:
    """Those of an adapter's earlier counts that are a part of its present ones.

    A reboot or a new driver restarts all counters but those of the payload.
    """
    has_restarted = any(now.get(name, 0) < count for name, count in before.items())
    return {
        name: count
        for name, count in before.items()
        if name.startswith("rdma_bytes_") or not has_restarted
    }
