"""What a submitted job runs on the cluster's head. Deployed manifests name this module, so it must not move."""

import io
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

try:
    from kernelfleet.orchestrator.cli import case_tables, guarded, measure
    from kernelfleet.orchestrator.cli.options import Format
    from kernelfleet.orchestrator.cli.output import show
    from kernelfleet.orchestrator.fleet.jobs import OUTPUT_MARK, JobOutput
    from kernelfleet.orchestrator.services.jobs import receive
except ModuleNotFoundError as error:
    sys.exit(f"error: the head lacks the Python module {error.name}; install kernelfleet there, or give --python")


def _carry_out(output: JobOutput) -> None:
    request, database = receive(Path())
    report = measure.carry_out(request, "auto", database)
    rows = report.rows()
    with redirect_stdout(io.StringIO()) as printed:
        show(rows, Format.table, lambda: case_tables.draw(report, rows))
    output["rows"], output["table"] = rows, printed.getvalue()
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
