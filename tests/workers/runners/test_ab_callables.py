"""The two processes of ``ab`` share a host."""

import pytest

from kernelfleet.workers.host.worker import Worker
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.planning.ab_plan import ab_plan
from kernelfleet.workers.planning.ab_sides import Side
from kernelfleet.workers.runners import supervisor
from kernelfleet.workers.stats.paired import PairedTest

BENCHMARK = """
from kernelfleet.kernels import Case, benchmark

@benchmark(reference=lambda: 1, footprint=lambda: {size})
def op(rng):
    return Case()

op.variant("v")(lambda: 1)
"""


@pytest.mark.parametrize(("mebibytes", "status"), [(30, "ok"), (100, "skipped")])
@pytest.mark.slow
def test_sides_that_set_a_case_up_at_once_divide_the_free_memory(tmp_path, monkeypatch, mebibytes, status):
    monkeypatch.setattr(supervisor, "free_memory", lambda: 1 << 30)
    monkeypatch.setattr(PairedTest, "undecided", lambda self, comparisons: [not logs for logs in comparisons])
    (tmp_path / "bench.py").write_text(BENCHMARK.format(size=mebibytes << 20))
    sides = [Side(name, tmp_path, tmp_path) for name in ("base", "head")]
    plan = ab_plan(sides, ["bench.py"], [], Settings(budget=0.01), fleet=False)
    assert [event.status for event in Worker(plan).run() if isinstance(event, Result)] == [status] * 2
