"""What a submitted job runs on the cluster's head. Deployed manifests name this module, so it must not move."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

try:
    from kernelfleet.orchestrator.cli import case_tables, guarded, measure, run_summary
    from kernelfleet.orchestrator.fleet.jobs import OUTPUT_MARK, JobOutput
    from kernelfleet.orchestrator.panels import terminal
    from kernelfleet.orchestrator.panels.blocks import Block
    from kernelfleet.orchestrator.services.jobs import receive
except ModuleNotFoundError as error:
    sys.exit(f"error: the head lacks the Python module {error.name}; install kernelfleet there, or give --python")


def _as_printed(blocks: Iterable[Block]) -> str:
    return "".join(f"{line}\n" for line in terminal.lines(blocks))


def _carry_out(output: JobOutput) -> None:
    request, database = receive(Path())
    report = measure.carry_out(request, "auto", database)
    output["rows"] = report.rows()
    output["table"] = _as_printed(case_tables.draw(report, report.records()))
    output["summary"] = _as_printed(run_summary.draw(report, database))
    measure.finish(report)


def main() -> None:
    output = JobOutput(code=0)
    try:
        guarded(lambda: _carry_out(output))
    except SystemExit as ended:
        output["code"] = int(ended.code or 0)
    print(OUTPUT_MARK + json.dumps(output), flush=True)
    sys.exit(output["code"])


if __name__ == "__main__":
    main()
