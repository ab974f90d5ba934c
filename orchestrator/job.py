"""What a submitted job runs on the cluster's head."""

import io
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

ORDER = "kernelfleet-order.json"
#: Ray merges a job's two streams. The run's exit code, rows and table come last, as JSON after this mark.
OUTPUT = "kernelfleet output: "


def _carry_out(output: dict[str, Any]) -> None:
    from kernelfleet.orchestrator.cli.measure import carry_out
    from kernelfleet.orchestrator.cli.options import Format
    from kernelfleet.orchestrator.cli.output import show
    from kernelfleet.orchestrator.services.measuring import Request

    def present(rows: list[Any], draw: Any) -> None:
        with redirect_stdout(io.StringIO()) as printed:
            show(rows, Format.table, draw)
        output.update(rows=rows, table=printed.getvalue())

    order = json.loads(Path(ORDER).read_text())
    carry_out(Request.from_json(order["request"]), "auto", order["db"], present)


def main() -> None:
    try:
        from kernelfleet.orchestrator.cli import guarded
    except ModuleNotFoundError as error:
        sys.exit(f"error: the head lacks the Python module {error.name}; install kernelfleet there, or give --python")
    output: dict[str, Any] = {"code": 0}
    try:
        guarded(lambda: _carry_out(output))
    except SystemExit as ended:
        output["code"] = ended.code
    print(OUTPUT + json.dumps(output), flush=True)
    sys.exit(output["code"])


if __name__ == "__main__":
    main()
