# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""The pytest plug-in: its options, its marker and the `lab` fixture.

pytest loads this module in every project that has the wheel installed. So each name that it adds
has "cnuas" in it, except for the fixture, which a project's own `lab` overrides. No hook runs for a
test until some test has asked for the fixture.
"""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from ._lab import Lab

_POOL_PLUGIN = "cnuas-pool"

# Each has an option such as --cnuas-command, and an ini key such as cnuas_command.
_LAB_HELP = "an option of `cnuas lab up`, such as link=ib or no-driver"
_COMMAND_HELP = "the cnuas command (default: $CNUAS, or cnuas on PATH)"
_ARTIFACTS_HELP = "where to keep the artifacts of failed tests (default: cnuas-artifacts)"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cnuas", "RDMA labs")
    group.addoption("--cnuas-lab", action="append", metavar="NAME=VALUE", help=_LAB_HELP)
    group.addoption("--cnuas-command", metavar="PATH", help=_COMMAND_HELP)
    group.addoption("--cnuas-artifacts", metavar="DIR", help=_ARTIFACTS_HELP)
    parser.addini("cnuas_lab", f"on each line, {_LAB_HELP}", type="linelist")
    parser.addini("cnuas_command", _COMMAND_HELP)
    parser.addini("cnuas_artifacts", _ARTIFACTS_HELP, default="cnuas-artifacts")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "cnuas(fresh=False, timeout=300, **options): "
        "the options of `cnuas lab up` for the `lab` fixture, such as link='ib'",
    )


@pytest.fixture
def lab(request: pytest.FixtureRequest) -> Iterator[Lab]:
    """A running `cnuas.Lab`, whose counters are at zero. The marker `cnuas` gives its options."""
    from ._pytest_pool import LabPool

    pool = request.config.pluginmanager.get_plugin(_POOL_PLUGIN)
    if not isinstance(pool, LabPool):
        pool = LabPool(request.config)
        request.config.pluginmanager.register(pool, _POOL_PLUGIN)
    yield pool.lend(request)
    pool.take_back()
