"""A variant that remembers its answer is wrong. One that only gains from a repeated input is not."""

import itertools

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


@pytest.mark.parametrize("name", ["floats/a_quarter_by_checksum", "floats/a_quarter_by_first"])
def test_a_variant_that_remembers_a_part_of_its_work_is_wrong(results, name):
    """A busy host can hide so small a gap, and the variant then gets the benefit of the doubt."""
    again = (measure(SAMPLES / "remembering.py", k=[name])[name] for _ in range(5))
    assert any("remembers its answer" in (result.reason or "") for result in itertools.chain([results[name]], again))
