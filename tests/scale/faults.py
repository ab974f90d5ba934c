"""Seeded kills, and then one frozen worker, on a real two-node fleet with PostgreSQL.

PYTHONPATH=tests python tests/scale/faults.py [KILLS]
"""

import sys
import tempfile
import time
from pathlib import Path

from support.faults import KINDS, fleet
from support.postgres import Postgres

if __name__ == "__main__":
    kills = int(sys.argv[1]) if sys.argv[1:] else 30
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, fleet(postgres, Path(folder)) as running:
        for seed, kind in enumerate([*(KINDS[seed % len(KINDS)] for seed in range(kills)), "freeze"]):
            start = time.monotonic()
            code = running.survive(kind, seed)
            print(f"seed {seed}: {kind}, exit {code}, whole after the resume ({time.monotonic() - start:.0f} s)")
    print(f"{kills + 1} passed, 0 failed")
