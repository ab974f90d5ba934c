"""What a submitted job runs on the cluster's head."""

import io
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

ORDER = "kernelfleet-order.json"
#: Ray merges a job's two streams. The run's exit code and standard output come last, as JSON after this mark.
OUTPUT = "kernelfleet output: "


def _carry_out() -> None:
    from kernelfleet.orchestrator.cli.measure import carry_out
    from kernelfleet.orchestrator.cli.options import Format
    from kernelfleet.orchestrator.fleet.campaign import Request

    order = json.loads(Path(ORDER).read_text())
    carry_out(Request.from_json(order["request"]), "auto", order["db"], Format(order["format"]))


def main() -> None:
    try:
        from kernelfleet.orchestrator.cli import guarded
    except ModuleNotFoundError as error:
        sys.exit(f"error: the head lacks the Python module {error.name}; install kernelfleet there, or give --python")
    code, printed = 0, io.StringIO()
    try:
        with redirect_stdout(printed):
            guarded(_carry_out)
    except SystemExit as ended:
        code = int(ended.code or 0)
    print(OUTPUT + json.dumps({"code": code, "text": printed.getvalue()}), flush=True)
    sys.exit(code)


if __name__ == "__main__":
    main()
