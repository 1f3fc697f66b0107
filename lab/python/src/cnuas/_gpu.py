# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What `cnuas gpu list` says about a GPU."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class GpuProcess:
    """A guest's process that uses a GPU."""

    pid: int
    name: str
    """The guest chooses this text."""
    memory_used_bytes: int


@dataclass(frozen=True)
class Gpu:
    """A GPU at one moment. Its counts start with its driver, whatever `zero_counters` does."""

    guest: str | None
    """`None` for a GPU of a VM that the lab did not start, and so is `index`."""
    index: int | None
    """The N of the guest's `/dev/cnuasgpuN`."""
    gpu_id: int
    sm_count: int
    memory_bytes: int
    memory_used_bytes: int
    utilization_percent: int
    launches: int
    bytes_to_device: int
    bytes_to_host: int
    link_up: bool
    link_bytes_sent: int
    """By CnuasLink, like `link_bytes_received`."""
    link_bytes_received: int
    processes: tuple[GpuProcess, ...]


def gpu_of(row: dict[str, Any]) -> Gpu:
    """Reads a row of `cnuas gpu list`. A later release of the command may print more fields."""
    processes = tuple(GpuProcess(**_known(GpuProcess, it)) for it in row["processes"])
    return Gpu(**_known(Gpu, {**row, "processes": processes}))


def _known(kind: type[Gpu | GpuProcess], row: dict[str, Any]) -> dict[str, Any]:
    return {field.name: row[field.name] for field in fields(kind)}
