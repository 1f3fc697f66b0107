# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The state in which a lab has started, and the way back to it.

Faults, shaping, injections and leftover processes are undone. Other changes are only detected, and
the caller must then start a new lab.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ._command import Command, flags
from ._errors import Error
from ._guest import Guest
from ._waiting import poll

# The time for killed processes to end, and for a link to come back after its cable is plugged in.
_SETTLE_SECONDS = 30

# For the command of each fabric, the groups of a port's settings that are undone, and their
# subcommands.
_UNDONE_GROUPS = {
    "switch": {"fault": "fault", "shaping": "link"},
    "link": {"fault": "fault", "shaping": "shape"},
}

# Files of a guest that stay the same unless it reboots, loses its driver or is set up anew.
_SETUP_FILES = (
    "/proc/sys/kernel/random/boot_id "
    "/sys/class/infiniband/*/node_guid /sys/class/misc/cnuasgpu*/dev "
    "/sys/class/net/*/flags /sys/class/net/*/ifindex /sys/class/net/*/mtu /proc/net/route"
)
# Files of a guest that follow its links, after a delay.
_LINK_FILES = "/sys/class/infiniband/*/ports/*/state /sys/class/net/*/carrier"
# Prints its own session's id, and then `PATH:LINE` for each line of those files. It is a single
# grep because each process is slow under emulation. grep fails if a process ends meanwhile.
_SURVEY = f"echo $$; grep -asH '' {_SETUP_FILES} {_LINK_FILES} /proc/[0-9]*/stat; [ $? -le 2 ]"
_PROCESS_LINE = re.compile(r"/proc/(?P<pid>\d+)/stat:.*\) \S \d+ \d+ (?P<session>\d+) ")
_LINK_LINE = re.compile(r"/sys/[^:]*/(state|carrier):")


@dataclass
class _GuestState:
    setup: set[str]
    links: set[str]
    sessions: dict[str, str]
    """Each process's session, by process id."""

    @classmethod
    def read(cls, guest: Guest) -> _GuestState:
        own_session, _, lines = guest._query("sh", "-c", _SURVEY).partition("\n")
        state = cls(set(), set(), {})
        for line in lines.splitlines():
            if process := _PROCESS_LINE.match(line):
                if process["session"] != own_session:
                    state.sessions[process["pid"]] = process["session"]
            else:
                (state.links if _LINK_LINE.match(line) else state.setup).add(line)
        return state


class Baseline:
    """What a lab's ports, subnet managers and guests were like when this object was made."""

    def __init__(self, command: Command, guests: Sequence[Guest]) -> None:
        self._command = command
        self._ports = self._read_ports()
        self._managers = self._read_managers()
        self._injections = command.listing("inject", "list")
        self._guests: dict[Guest, _GuestState] | Error
        try:
            self._guests = {guest: _GuestState.read(guest) for guest in guests}
        except Error as error:
            # A lab whose root has no sh or grep is still of use. It only cannot be restored.
            self._guests = error

    def restore(self) -> None:
        """Takes the lab back to this state, or raises an `Error` that says why it cannot."""
        self._restore_ports()
        self._command.run("inject", "clear")
        if self._read_managers() != self._managers:
            raise Error("a subnet manager's settings or the partitions have changed")
        if isinstance(self._guests, Error):
            raise self._guests
        for guest, wanted in self._guests.items():
            _restore_guest(guest, wanted)
        # The lab file's injections come last, so that no leftover process uses them up.
        for row in self._injections:
            self._inject(dict(row))

    def _inject(self, row: dict[str, Any]) -> None:
        adapter = f"{row.pop('guest')}:{row.pop('device').removeprefix('cnuas')}"
        fault, _ = row.pop("fault"), row.pop("active")
        self._command.run("inject", *flags(row), fault, adapter)

    def _read_ports(self) -> dict[tuple[str, str], dict[str, Any]]:
        return {
            (fabric, f"{row['switch']}:{row['port']}"): row["settings"]
            | {"holds": row.get("holds")}
            for fabric in _UNDONE_GROUPS
            for row in self._command.listing(fabric, "ports")
        }

    def _read_managers(self) -> list[object]:
        switches = sorted({port.partition(":")[0] for _, port in self._ports})
        return [
            row["settings"]
            for switch in switches
            for row in self._command.listing("switch", "manager", f"--switch={switch}")
        ]

    def _restore_ports(self) -> None:
        ports = self._read_ports()
        if ports.keys() != self._ports.keys():
            raise Error("a rack has got its first GPU")
        for (fabric, port), wanted in self._ports.items():
            for group, subcommand in _UNDONE_GROUPS[fabric].items():
                options = dict(wanted[group])
                # A `drop` strikes once, so it is set again even if it looks unchanged.
                drop = options.pop("drop", None)
                if drop:
                    options.update(drop=drop["opcode"], nth=drop["nth"])
                if drop or ports[fabric, port][group] != wanted[group]:
                    self._command.run(fabric, subcommand, port, "--clear", *flags(options))
        for (fabric, port), now in self._read_ports().items():
            if now != self._ports[fabric, port]:
                raise Error(f"the settings of port {port} have changed")


def _restore_guest(guest: Guest, wanted: _GuestState) -> None:
    def has_settled() -> bool:
        now = _GuestState.read(guest)
        if changes := sorted(now.setup ^ wanted.setup):
            raise Error(f"{guest} has rebooted, or its devices have changed: {changes[0]}")
        # Going by sessions spares the new children of init and of the lab's start-up commands.
        old_sessions = set(wanted.sessions.values())
        if not old_sessions <= set(now.sessions.values()):
            raise Error(f"in {guest}, a process that has run since the lab's start has ended")
        leftovers = [pid for pid, session in now.sessions.items() if session not in old_sessions]
        if leftovers:
            guest._query("sh", "-c", 'kill -KILL "$@"; true', "sh", *leftovers)
        return not leftovers and now.links == wanted.links

    if (state := guest.state) != "up":
        raise Error(f"{guest} is {state}")
    if not poll(has_settled, _SETTLE_SECONDS):
        raise Error(f"{guest} has a process that does not end, or a link that has not come back")
