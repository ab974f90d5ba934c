"""Score `predict` on the real cloud servers, from some of their six models to the others.

Usage: cloud_predictions.py FOLDER, which gets the database. The priors were chosen on the servers whose name has an
even CRC-32, so the others are scored apart.
"""

import statistics
import subprocess
import sys
import time
import zlib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.cloud import real_cloud
from support.commands import rows, shared

from kernelfleet.kernels.models.model import read_models


def score(title, found):
    scored = [row for row in found if row["tokens_per_s"] and row["measured_tokens_per_s"]]
    errors = [abs(row["tokens_per_s"] / row["measured_tokens_per_s"] - 1) for row in scored]
    inside = statistics.fmean(row["low"] <= row["measured_tokens_per_s"] <= row["high"] for row in scored)
    reach = statistics.median(row["high"] / row["tokens_per_s"] - 1 for row in scored)
    median, nine_in_ten = statistics.median(errors), statistics.quantiles(errors, n=10)[-1]
    ranges = f"{inside:.0%} inside ranges that reach {reach:.0%} up"
    print(f"  {title:42} {len(scored):5}: median {median:.1%}, 9 in 10 {nine_in_ten:.1%}; {ranges}")


def main(folder):
    database = ("--db", folder / "cloud.db")
    if not database[1].exists():
        for name in ("servers", "models"):
            (folder / name).mkdir(parents=True)
        subprocess.run([sys.executable, shared("tools/headers.py"), folder / "models"], check=True)
        rows("import", real_cloud(folder / "servers"), "--machine-from", "file", *database)
    models = sorted(read_models([folder / "models"]), key=lambda model: model.bytes)
    for known, targets in [*((models[:n], models[n:]) for n in (3, 2, 4, 5)), (models[2:], models[:2])]:
        started = time.monotonic()
        found = rows("predict", *(m.path for m in targets), *(f"--known={m.path}" for m in known), *database)
        print(f"From {', '.join(model.name for model in known)}, in {time.monotonic() - started:.1f} s:")
        for test in ("tg128", "pp512"):
            own = [row for row in found if row["test"] == test]
            score(test, own)
            if len(known) in (3, 5):
                score("  not tuned on", [row for row in own if zlib.crc32(row["machine"].encode()) % 2])
                score("  GPUs", [row for row in own if row["on_gpu"]])
                for model in targets:
                    score(f"  {model.name}", [row for row in own if row["model"] == model.name])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
