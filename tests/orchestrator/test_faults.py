"""The short form of tests/scale/faults.py: one kill of each kind."""

import pytest
from support.faults import KINDS, fleet


@pytest.fixture(scope="module")
def running(postgres, tmp_path_factory):
    with fleet(postgres, tmp_path_factory.mktemp("locks")) as started:
        yield started


@pytest.mark.parametrize("kind", KINDS)
def test_after_a_kill_and_a_resume_every_result_is_stored_once(running, kind):
    running.survive(kind, seed=100)
