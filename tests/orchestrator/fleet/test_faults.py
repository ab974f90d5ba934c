"""The short form of tests/scale/faults.py: one fault of each kind."""

import pytest
from support.faults import Fault, FaultyRun, Fleet, ray_fleet
from support.projects import need_google_benchmark
from support.write_faults import JOBS

pytestmark = pytest.mark.slow


def test_a_fleet_that_is_struck_in_mid_case_stores_every_result_once(postgres, tmp_path):
    faults = [Fault("process", 2), Fault("database", 3), Fault("actor", 6), Fault("raylet", 7), Fault("driver", 10)]
    with ray_fleet(tmp_path, postgres) as fleet:
        strikes = FaultyRun(fleet, seed=0, project=False).survive(faults)
    assert {strike.work for strike in strikes} == {"setup", "timing"}


def test_a_host_that_is_struck_in_mid_build_and_mid_program_stores_every_result_once(tmp_path):
    need_google_benchmark()
    faults = [Fault("driver", 0), Fault("process", 3), Fault("interrupt", 6)]
    strikes = FaultyRun(Fleet(tmp_path, postgres=None), seed=0, project=True, on_postgres=False).survive(faults)
    assert [strike.work for strike in strikes] == ["build", "program", "program"]


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.__name__)
def test_a_command_that_is_struck_at_a_write_loses_and_doubles_nothing(job, tmp_path):
    assert job(tmp_path / "work").survive(seed=0) in ("SIGKILL", "SIGINT")
