"""Score `predict` against llama-bench on this host, on models with random weights and any real ones.

Usage: predictions.py LLAMA_BENCH FOLDER [--tuning] [--real MODEL.gguf]...

It needs two CPUs, so use taskset on a larger host. KERNELFLEET_GGML must name the same build's libraries. FOLDER gets
the database and 20 GB of models. The host drifts, so each of the suite's three takes is followed by a turn of
llama-bench. A test's real speed is the median over the turns; one that takes minutes is run in only one of them. The
models of --tuning are those that the method was developed on.
"""

import argparse
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.commands import finish, rows, start
from support.models import Shape, llama_bench, reported_memory, write_model

from kernelfleet.kernels.models.memory import memory_of
from kernelfleet.kernels.models.model import read_models

TUNING = {
    "tuning-0.4B": Shape("llama", 16, 1024, 4096, 16, 4, 64, 32000, "Q4_K"),
    "tuning-0.7B": Shape("qwen3", 8, 2560, 6912, 20, 4, 128, 32000, "Q6_K"),
    "tuning-moe": Shape("qwen3moe", 8, 1536, 768, 12, 4, 128, 32000, "Q4_K", experts=32, used=4),
}
#: The shapes of published models.
HELD_OUT = {
    "gemma3-270M": Shape("gemma3", 18, 640, 2048, 4, 1, 256, 262144, "Q8_0", tied=True, window=512),
    "smollm2-360M": Shape("llama", 32, 960, 2560, 15, 5, 64, 49152, "F16", tied=True),
    "qwen2.5-0.5B": Shape("qwen2", 24, 896, 4864, 14, 2, 64, 151936, "Q4_0", tied=True),
    "qwen3-0.6B": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, "Q8_0", tied=True),
    "tinyllama-1.1B": Shape("llama", 22, 2048, 5632, 32, 4, 64, 32000, "Q5_K"),
    "llama3.2-1B": Shape("llama", 16, 2048, 8192, 32, 8, 64, 128256, "IQ4_XS", tied=True),
    "granite-1B-A400M": Shape("granitemoe", 24, 1024, 512, 16, 8, 64, 49152, "Q4_0", True, experts=32, used=8),
    "gemma2-2B": Shape("gemma2", 26, 2304, 9216, 8, 4, 256, 256000, "Q4_K", tied=True, window=4096),
    "phi3-3.8B": Shape("phi3", 32, 3072, 8192, 32, 32, 96, 32064, "Q4_0"),
    "olmoe-7B-A1B": Shape("olmoe", 16, 2048, 1024, 16, 16, 128, 50304, "Q4_K", experts=64, used=8),
    "llama3-8B": Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256, "Q4_K"),
}
#: Only these are tried at depth, since filling the context of a larger model takes many minutes.
SMALL_BYTES = 700e6
TURNS = 3


def real_speeds(program, model, depth, with_prompt):
    """Yield each test's name, depth and threads, with llama-bench's speed."""
    repeats = ("-r", 1, "--no-warmup") if with_prompt and (depth or model.bytes > 1e9) else ("-r", 2)
    sizes = ("-p", 512 * with_prompt, "-n", generated(model), "-d", depth, "-t", "1,2", "-fa", 1)
    for row in llama_bench(program, model.path, *sizes, *repeats)[0]:
        yield ("pp" if row["n_prompt"] else "tg", depth, row["n_threads"]), row["avg_ts"]


def generated(model):
    return max(8, min(128, int(1e10 / model.bytes)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--real", type=Path, action="append", default=[])
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    database, shapes = ("--db", options.folder / "llm.db"), TUNING if options.tuning else HELD_OUT
    models = read_models([*options.real, *(write_model(options.folder / f"{n}.gguf", s) for n, s in shapes.items())])
    for model in models:
        error = memory_of(model, 512).total / reported_memory(options.llama_bench, model.path, "-p", 512, "-n", 0) - 1
        print(f"{model.name:28} memory {error:+.1%}", flush=True)
    real, suite_seconds = defaultdict(list), 0
    for turn in range(TURNS):
        started, untaken = time.monotonic(), ["-k", "llm_small_op", "-k", "llm_nodes"] * (turn == 0)
        done = finish(start("run", "llm", "-k", f"take={turn + 1}]", *untaken, *database), timeout=3600)
        assert done.returncode == 0, done.stderr
        suite_seconds += time.monotonic() - started
        for place, model in enumerate(models):
            is_its_turn, is_small = place % TURNS == turn, model.bytes < SMALL_BYTES
            for depth in (0, 4096) if is_small and is_its_turn else (0,):
                for key, speed in real_speeds(options.llama_bench, model, depth, is_small or is_its_turn):
                    real[model, *key].append(speed)
    errors, inside = {"pp": [], "tg": []}, 0
    for (model, test, depth, threads), speeds in real.items():
        sizes = ("--generate", 0) if test == "pp" else ("--prompt", 0, "--generate", generated(model))
        [row] = rows("predict", model.path, *sizes, "--depth", depth, "--threads", threads, *database)
        errors[test].append(row["tokens_per_s"] / statistics.median(speeds) - 1)
        inside += row["low"] <= statistics.median(speeds) <= row["high"]
        each = " ".join(f"{speed:.2f}" for speed in speeds)
        print(f"{model.name:28} {test} d{depth:<5} {threads} {errors[test][-1]:+7.1%}, of {each}")
    for test, found in errors.items():
        sizes = list(map(abs, found))
        print(f"{test}: median error {statistics.median(sizes):.1%}, worst {max(sizes):.1%}, of {len(sizes)}")
    spreads = [max(speeds) / min(speeds) - 1 for speeds in real.values() if len(speeds) > 1]
    print(f"llama-bench's turns differ by a median of {statistics.median(spreads):.1%}, at most {max(spreads):.1%}")
    print(f"{inside} of {len(real)} speeds are inside their ranges. The suite took {suite_seconds:.0f} s.")


if __name__ == "__main__":
    main()
