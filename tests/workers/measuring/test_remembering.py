"""A variant that remembers its answer is wrong. One that only gains from a repeated input is not."""

import pytest
from support.commands import SAMPLES
from support.fixtures import measure


@pytest.fixture(scope="module")
def results():
    return measure(SAMPLES / "remembering.py")


@pytest.mark.parametrize(
    "name",
    [
        "floats/checksum",
        "floats/a_few_elements",
        "floats/last_eight",
        "floats/a_quarter_of_the_work",
        "floats/shared_first",
        "floats/shared_second",
        "floats/in_prepared_state",
        "sort_integers/by_value",
        "sort_integers/by_first",
        "mixed/by_ids_alone",
    ],
)
def test_a_variant_that_remembers_is_wrong(results, name):
    assert results[name].status == "wrong"
    assert "remembers its answer" in results[name].reason or "without writing its output" in results[name].reason


@pytest.mark.parametrize(
    "name",
    [
        "floats/honest",
        "floats/fresh_workspace",
        "floats/slow_every_other_call",
        "floats/often_delayed",
        "sort_floats/branchy",
        "sort_integers/branchy",
        "gather/cached_lines",
        "look_up/cached_lines",
        "mixed/honest",
    ],
)
def test_an_honest_variant_is_not_accused(results, name):
    assert results[name].status == "ok", results[name].reason
