"""A compiler is a fact of the environment of the results that it built, and of no others."""

import pytest
from support.commands import rows
from support.fixtures import store, timed

pytestmark = pytest.mark.slow


def test_regressions_blames_a_compiler_upgrade_only_for_what_it_built(location):
    for run in range(16):
        is_after = run >= 10
        samples = [(150 if is_after else 100) + run % 3 / 10] * 8
        compiler = "gcc 13.1" if is_after else "gcc 12.2"
        store(location, [timed("c", samples, compiler=compiler), timed("numpy", samples)], commit=f"{run:040x}")
    found = {row["variant"]: row["environment"] for row in rows("regressions", "--db", location, code=1)}
    assert found == {"c": {"compiler": ["gcc 12.2", "gcc 13.1"]}, "numpy": {}}
    assert [row["compiler"] for row in rows("results", "--db", location)] == ["gcc 13.1", None]
