"""llama-bench's JSON and JSON Lines, as runs on machines. `programs.llama_bench` reads their results."""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kernelfleet.orchestrator.formats import foreign
from kernelfleet.orchestrator.formats.source import Source
from kernelfleet.orchestrator.model.transfer import Incoming, Item
from kernelfleet.workers.model.records import Key, Machine, Result, digest
from kernelfleet.workers.programs import llama_bench
from kernelfleet.workers.programs.llama_bench import NAME
from kernelfleet.workers.programs.reading import json_output, names
from kernelfleet.workers.programs.reading.json_output import JsonObject, Output

#: A run's uid leaves out the settings that have these values, and any other setting that is off.
_LEFT_OUT_OF_UID = {
    "cpu_mask": "0x0",
    "poll": 50,
    "split_mode": "layer",
    "tensor_split": "0.00",
    "use_mmap": 1,
    "tensor_buft_overrides": "none",
    "type_k": "f16",
    "type_v": "f16",
}


class LlamaTest(NamedTuple):
    result: Result
    machine: Machine
    commit: str | None
    #: What stands for the test in the uid of its run.
    key_in_uid: Key


def recognises(source: Source) -> bool:
    return source.has_keys("n_prompt", "avg_ns")


def read(source: Source) -> Iterator[Item]:
    convert = functools.partial(read_test, source)
    return items_of(source, json_output.bare_records(source.text, "model_type", convert))


def items_of(source: Source, outputs: Iterable[Output[LlamaTest]], tool: str = NAME) -> Iterator[Item]:
    """Yield a run for each invocation of the tool."""
    uids = set()
    for output in outputs:
        yield from output.notices
        invocations = _invocations(output.records)
        for tests in invocations:
            first, results = tests[0], [test.result for test in tests]
            # The uid comes from the first test alone, so that a log which has grown since adds only its new tests.
            uid = digest([tool, first.result.measured_at, [*first.key_in_uid, first.commit]])
            while uid in uids:
                uid = digest(uid)
            uids.add(uid)
            complete = output.complete or tests is not invocations[-1]
            run = foreign.run_of(source, uid, first.result.measured_at, commit=first.commit, complete=complete)
            yield from foreign.unusable_times(results)
            yield Incoming(run, {first.machine.name: first.machine}, results)


def _invocations(tests: Sequence[LlamaTest]) -> list[list[LlamaTest]]:
    """Split tests where the build or the machine changes, or where a test comes again."""
    invocations: list[list[LlamaTest]] = []
    seen: set[Key] = set()
    for test in tests:
        last = invocations[-1][-1] if invocations else None
        is_repeat = test.result.key in seen or test.key_in_uid in seen
        if last is None or is_repeat or (test.commit, test.machine) != (last.commit, last.machine):
            invocations.append([])
        if is_repeat:
            seen.clear()
        seen.update((test.result.key, test.key_in_uid))
        invocations[-1].append(test)
    return invocations


def read_test(source: Source, row: JsonObject) -> LlamaTest:
    row = llama_bench.readable(row)
    machine = _machine_of(source, row)
    result = llama_bench.result_of(row, machine.name, source.timestamp(row.get("test_time")))
    commit = names.short_name("commit", row["build_commit"]) if row.get("build_commit") else None
    return LlamaTest(result, machine, commit, _key_in_uid(row, machine))


def _machine_of(source: Source, row: JsonObject) -> Machine:
    """Return the machine. The tool records no host, so it is named after a hash of its CPU and GPUs."""
    cpu, gpus = row.get("cpu_info"), row.get("gpu_info") or ""
    naming = foreign.hardware_of(source, cpu=cpu, gpus=filter(str.strip, gpus.split(",")))
    hardware = foreign.hardware_of(source, cpu=cpu, gpus=_gpu_names(gpus))
    return replace(foreign.machine_of(source, None, naming), hardware=hardware)


def _key_in_uid(row: JsonObject, machine: Machine) -> Key:
    model = llama_bench.model_of(row)
    params: names.Params = {"model": names.single_spaced(model)} if model else {}
    for key, value in llama_bench.settings_of(row).items():
        is_left_out = value == _LEFT_OUT_OF_UID[key] if key in _LEFT_OUT_OF_UID else not value
        if not is_left_out and value != "auto":
            params[key] = int(value) if isinstance(value, int) else names.single_spaced(str(value))
    return machine.name, digest([llama_bench.title_of(row), params]), str(row.get("backends") or names.DEFAULT_VARIANT)


def _gpu_names(gpu_info: str) -> list[str]:
    """Split the list of GPUs at its commas, but not at those within brackets, which belong to a name."""
    return [name for name in re.findall(r"(?:\([^()]*\)|\[[^\[\]]*\]|[^,])+", gpu_info) if name.strip()]
