"""Workers that measure nothing and answer at once, for loading the real scheduler and store."""

import pickle

from kernelfleet.workers.model.events import Began, Ended
from kernelfleet.workers.model.records import Result

_FACTS = {"role": "kernel", "backend": "CPU_SIMD", "clock": "native", "arithmetic": "f32", "core_class": "uniform"}
_FACTS |= dict.fromkeys(("median_ns", "low_ns", "high_ns", "best_ns", "floor_ns", "flops", "bytes", "cpu_ghz"), 100.5)
_FACTS |= {"threads": 1, "calls_per_sample": 40, "definition_hash": "d" * 16, "code_hash": "c" * 16}


class SimulatedLink:
    """A case to each reply, unpickled as a real one is."""

    def __init__(self, plan, samples=8):
        self._plan, self._samples = plan, [100.0 + i for i in range(samples)]

    def start(self, run_uid, names, done, machine_count, deliver):
        self._left = ((name, task) for name in names for task in self._plan.still_to_measure(name, done))
        SimulatedLink.collect(self, deliver)

    def collect(self, deliver):
        name, task = next(self._left, (None, None))
        if task is None:
            return deliver([Ended()])
        results = [
            Result(name, task.benchmark, task.params, v, "ok", samples_ns=self._samples[:], **_FACTS)
            for v in task.variants
        ]
        deliver(pickle.loads(pickle.dumps([Began(name, task), *results])))


class Quiet:
    def say(self, message):
        pass

    def expect(self, machine, results):
        pass

    def notice(self, event):
        pass
