"""``python -m kernelfleet.workers``: measure this host with no Ray and no database, and write JSON Lines."""

import argparse
import json
import os
import signal
import sys
import traceback
import uuid
from contextlib import closing, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, TextIO

from kernelfleet.kernels.api import case_id
from kernelfleet.kernels.errors import InfrastructureError, InputError
from kernelfleet.workers.detection.caps import parse_isas
from kernelfleet.workers.host.worker import Worker, check_this_host
from kernelfleet.workers.measuring.run_verdict import verdict_on_run
from kernelfleet.workers.model.events import Remark, Waiting
from kernelfleet.workers.model.plan import Plan, Settings
from kernelfleet.workers.model.project import is_bookkeeping
from kernelfleet.workers.model.records import FILE_FORMAT, FILE_VERSION, Result, now
from kernelfleet.workers.planning.projects import refuse_unmatched_filters
from kernelfleet.workers.planning.provenance import commit_warning, parse_counters, parse_labels, provenance
from kernelfleet.workers.planning.reading import read_run
from kernelfleet.workers.system.kernel_files import cpu_list


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m kernelfleet.workers", description=__doc__)
    add = parser.add_argument
    add("targets", nargs="*", metavar="SUITE|FILE", help="what to measure (default: kernelfleet.toml, or else quick)")
    add("-k", action="append", default=[], metavar="TEXT", help="only variants whose id contains these words")
    add("-o", "--output", type=Path, help="a new file for the results (default: standard output)")
    add("--isa", help="limit the CPU to each of these instruction sets, such as native,avx2,sse2")
    add("--gguf", type=Path, metavar="FILE", help="measure the quantised kernels on this GGUF model's tensors")
    add("--label", action="append", default=[], metavar="K=V", help="tag the run, as in job=nightly")
    add("--cpus", default="", metavar="LIST", help="CPUs to measure on, such as 2-3")
    add("--check", action="store_true", help="verify without timing")
    add("--timeout", type=float, default=Settings.timeout, metavar="SECONDS", help="time limit for each variant")
    add("--budget", type=float, default=Settings.budget, metavar="SECONDS", help="sampling time for each variant")
    add("--memory", type=float, metavar="GIB", help="the memory limit of the measuring process")
    add("--counters", default="", metavar="LIST", help="also count these events, such as instructions,page_faults")
    add("--branch", metavar="NAME", help="the branch, for a detached checkout")
    add("--project", metavar="NAME", help="the project (default: that of kernelfleet.toml, or else of the repository)")
    return parser


def _say(message: str) -> None:
    print(message, file=sys.stderr)


def _measure(plan: Plan, labels: dict[str, str], origin: dict[str, Any], file: TextIO) -> int:
    """Measure the plan, write its records to ``file`` and its progress to standard error, and return the exit code."""

    def write(kind: str, record: dict[str, Any]) -> None:
        try:
            print(json.dumps({"type": kind} | record, allow_nan=False), file=file, flush=True)
        except OSError as error:
            # Closing the file would retry the failed write, so send what is still buffered to /dev/null.
            os.dup2(os.open(os.devnull, os.O_WRONLY), file.fileno())
            raise InfrastructureError(f"cannot write the results: {error.strerror}") from None

    worker = Worker(plan)
    results = []
    header = {"format": FILE_FORMAT, "format_version": FILE_VERSION, "uid": uuid.uuid4().hex, "started_at": now()}
    write("run", header | {"labels": labels, "check": plan.settings.check, "planned": plan.size} | origin)
    for machine in worker.machines:
        write("machine", asdict(machine))
        for warning in machine.warnings:
            _say(f"warning: {machine.name}: {warning}")
    with closing(worker.run()) as events:
        for event in events:
            if isinstance(event, Waiting):
                _say(f"{event.machine}: waiting for another run on this host")
            elif isinstance(event, Remark):
                _say(event.text)
            elif isinstance(event, Result):
                write("result", asdict(event))
                if is_bookkeeping(event) and not plan.settings.check:
                    continue
                results.append(event)
                outcome = f"{event.median_ns:,.1f} ns" if event.median_ns else f"{event.status} {event.reason or ''}"
                _say(f"{event.machine}  {case_id(event.benchmark, event.params)}/{event.key[2]}  {outcome}")
    # A reader treats a file without this line as truncated.
    write("end", {})
    refuse_unmatched_filters(plan, results)
    verdict = verdict_on_run(results, plan)
    for line in verdict.lines:
        _say(line)
    return verdict.exit_code


def main() -> int:
    options = _parser().parse_intermixed_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        isas = list(parse_isas(options.isa)) if options.isa else []
        settings = Settings(
            isas, cpu_list(options.cpus), options.check, options.timeout, options.budget, options.memory
        )
        settings = replace(settings, counters=parse_counters(options.counters))
        labels = parse_labels(options.label)
        plan = read_run(options.targets, options.k, settings, options.gguf, _say).plan
        check_this_host(plan)
        origin = provenance(plan, options.branch, options.project)
        if warning := commit_warning(plan, origin):
            _say(warning)
        try:
            output = options.output.open("x", encoding="utf-8") if options.output else nullcontext(sys.stdout)
        except OSError as error:
            raise InputError(f"cannot create {options.output}: {error.strerror}") from error
        with output as file:
            return _measure(plan, labels, origin, file)
    except (InputError, InfrastructureError) as error:
        _say(f"error: {error}")
        return 2 if isinstance(error, InputError) else 4
    except KeyboardInterrupt:
        return 130
    except Exception:
        traceback.print_exc()
        return 4


if __name__ == "__main__":
    sys.exit(main())
