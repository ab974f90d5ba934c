"""What differs on macOS, as far as another system can show it."""

from types import SimpleNamespace

from support.fixtures import HARDWARE

from kernelfleet.kernels import Case, benchmark
from kernelfleet.workers.detection import hardware, macos
from kernelfleet.workers.devices import accelerate
from kernelfleet.workers.devices.registry import DEVICES
from kernelfleet.workers.measuring import threads
from kernelfleet.workers.measuring.eligibility import skip_reason

M1_PRO = "hw.physicalcpu: 10\nhw.perflevel0.physicalcpu: 8\nhw.perflevel1.physicalcpu: 2"


def test_efficiency_cores_are_not_usable(monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(macos, "sysctl", lambda: M1_PRO)
    found = hardware.detect_hardware(tmp_path)
    assert found.usable_cores == len(hardware.choose_cpus(found)[1]) == 8
    assert macos.fastest_cores("hw.physicalcpu: 6\nhw.logicalcpu: 12") == 6


def test_accelerate_is_held_to_one_thread_but_for_a_threaded_variant(monkeypatch):
    modes = []
    monkeypatch.setattr(accelerate, "_library", lambda: SimpleNamespace(BLASSetThreading=modes.append))
    monkeypatch.setattr(threads, "sys", SimpleNamespace(modules={"numpy": None}))
    monkeypatch.setattr(threads.threadpoolctl, "ThreadpoolController", lambda: SimpleNamespace(lib_controllers=[]))
    pools = threads.Pools([0, 1])
    pools.limit(1)
    pools.limit(2)
    assert modes == [1, 0]
    assert DEVICES["cpu"].child_environment(HARDWARE, [0, 1], None)["VECLIB_MAXIMUM_THREADS"] == "2"


def test_an_older_accelerate_keeps_one_thread_and_its_threaded_peer_is_skipped(monkeypatch):
    monkeypatch.setattr(accelerate, "_library", SimpleNamespace)
    monkeypatch.setattr(accelerate, "is_numpys_blas", lambda: True)
    op = benchmark(reference=None, name="op")(lambda rng: Case())
    op.variant("one", needs="module:numpy", role="peer")(print)
    op.variant("all", needs="module:numpy", role="peer", threads="all")(print)
    assert DEVICES["cpu"].child_environment(HARDWARE, [0, 1], None)["VECLIB_MAXIMUM_THREADS"] == "1"
    assert skip_reason(op.variants["one"], {}, HARDWARE, 2) is None
    assert "needs macOS 15" in skip_reason(op.variants["all"], {}, HARDWARE, 2)


def test_settling_waits_only_while_another_thread_uses_the_cpu(monkeypatch):
    sleeps, spinning_for = [], 3
    clock = SimpleNamespace(
        monotonic=lambda: sum(sleeps),
        sleep=sleeps.append,
        process_time=lambda: 5 + sum(sleeps[:spinning_for]),
        thread_time=lambda: 5,
    )
    monkeypatch.setattr(threads, "_LINUX", False)
    monkeypatch.setattr(threads, "time", clock)
    assert threads.Pools([0, 1]).settle()
    assert len(sleeps) == spinning_for + 1
    assert sum(sleeps) < 0.01
    sleeps.clear()
    spinning_for = 10_000
    assert not threads.Pools([0, 1]).settle()
