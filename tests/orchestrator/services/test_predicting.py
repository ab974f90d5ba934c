"""Predictions from made-up results whose true answer is known, from real llama.cpp, and from real cloud servers."""

import json
import statistics
import subprocess
import sys
from dataclasses import replace

import pytest
from support.cloud import real_cloud
from support.commands import kernelfleet, rows, shared
from support.fixtures import machine, store, timed
from support.models import Shape, llama_bench, llama_libraries, llama_program, write_model
from support.op_results import store_suite, true_ns
from support.tool_output import llama_lines, llama_test

from kernelfleet.kernels.models.model import read_models
from kernelfleet.kernels.models.steps import Product, TokenTest, operations
from kernelfleet.orchestrator.model.predictions import ModelQuestion
from kernelfleet.orchestrator.model.scope import Scope
from kernelfleet.orchestrator.services.database import connect
from kernelfleet.orchestrator.services.predicting import predict

LLAMA_8B = Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256)
MOE = Shape("qwen3moe", 24, 2048, 768, 32, 4, 128, 151936, experts=64, used=8)
GENERATING = TokenTest(False, 128)


def header(folder, shape, name="m"):
    return read_models([write_model(folder / f"{name}.gguf", shape, weights=False)])[0]


def predicted(database, model, test=GENERATING, **question):
    with connect(str(database)) as opened:
        return predict(opened, ModelQuestion([model], [test], **question), Scope())


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    database = str(tmp_path_factory.mktemp("ops") / "x.db")
    store_suite(database)
    return database


@pytest.mark.parametrize("shape", [LLAMA_8B, MOE, Shape("gemma3", 26, 1280, 6912, 4, 1, 256, 262144, window=512)])
@pytest.mark.parametrize("test", [GENERATING, TokenTest(False, 32, 4096), TokenTest(True, 512), TokenTest(True, 40)])
def test_a_machine_with_linear_costs_is_predicted_from_shapes_that_are_not_the_models(measured, tmp_path, shape, test):
    model = header(tmp_path, shape)
    truth = test.tokens * 1e9 / sum(count * true_ns(op, 4) for (_, op), count in operations(model, test).items())
    [row] = predicted(measured, model, test).every
    assert (row.basis, row.threads, row.fits) == ("ops", 4, True)
    assert row.tokens_per_s == pytest.approx(truth, rel=0.1)
    assert row.low < truth < row.high


def test_a_thread_count_is_interpolated_and_never_extrapolated(measured, tmp_path):
    model = header(tmp_path, LLAMA_8B)
    one, two, eight = (predicted(measured, model, threads=count).every[0] for count in (1, 2, 8))
    assert two.tokens_per_s == pytest.approx(2 * one.tokens_per_s, rel=0.02)
    assert two.high / two.low > one.high / one.low
    assert (eight.tokens_per_s, eight.reason) == (None, "`run llm` measured it with 1 to 4 threads, not 8")


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        (replace(LLAMA_8B, kind="Q5_K"), "lack llm_product for Q5_K"),
        (replace(LLAMA_8B, kind="IQ1_S"), "does not measure the weight type IQ1_S"),
        (replace(LLAMA_8B, layers=160), "GiB, and it has 16.0 GiB"),
    ],
)
def test_what_cannot_be_predicted_has_a_reason_and_no_number(measured, tmp_path, shape, reason):
    [row] = predicted(measured, header(tmp_path, shape)).every
    assert (row.tokens_per_s, row.low, row.basis) == (None, None, None)
    assert reason in row.reason


def test_one_disturbed_take_widens_the_range_and_leaves_the_speed(measured, tmp_path):
    model = header(tmp_path, LLAMA_8B)
    store_suite(str(tmp_path / "x.db"), slower=lambda case: 2 if case.get("take") == 2 else 1)
    [steady], [disturbed] = (predicted(database, model).every for database in (measured, tmp_path / "x.db"))
    assert disturbed.tokens_per_s == pytest.approx(steady.tokens_per_s)
    assert disturbed.low < 0.7 * steady.low


def test_two_builds_of_ggml_are_never_summed(tmp_path):
    store_suite(str(tmp_path / "x.db"), build="old")
    store_suite(str(tmp_path / "x.db"), build="new", kinds=["Q4_K"])
    [row] = predicted(tmp_path / "x.db", header(tmp_path, LLAMA_8B)).every
    assert "with its newest ggml lack llm_product for Q6_K" in row.reason


def test_ops_say_what_bounds_them_and_what_a_kernel_timed_from_memory_would_gain(tmp_path):
    database, like = str(tmp_path / "x.db"), Product("Q4_K", 1, 4096, 4096)
    store_suite(database, threads=[1])
    case = {"benchmark": "matmul_q4_k", "params": {"t": 1, "k": 4096, "n": 4096, "data": "random"}}
    kernels = [
        timed("mine", [true_ns(like) / 2] * 6, cold=True),
        timed("in_cache", [true_ns(like) / 9] * 6, cold=False),
    ]
    store(database, [replace(one, **case) for one in kernels], [replace(machine("m"), environment={"ggml": "1"})])
    [row] = predicted(database, header(tmp_path, LLAMA_8B), with_ops=True).every
    ops = {(op["op"], op["shape"].partition(" ")[0]): op for op in row.ops}
    assert sum(op["share"] for op in row.ops) == pytest.approx(1)
    assert (ops["ffn_up", "Q4_K"]["count"], ops["ffn_up", "Q4_K"]["bound_by"]) == (32 * 128, "memory")
    assert ops["ffn_up", "Q4_K"]["faster_variant"].endswith("/mine")
    assert ops["output", "Q6_K"]["faster_variant"] is None
    share = sum(op["share"] for (_, kind), op in ops.items() if kind == "Q4_K")
    assert row.estimate_with_faster_variants == pytest.approx(row.tokens_per_s / (1 - share / 2), rel=0.01)


def benched(folder, models, speeds, **fields):
    """Import one tg128 result for each model, on a machine named for the folder."""
    tests = [
        llama_test(
            round(128e9 / speed),
            **{"n_prompt": 0, "n_gen": 128, "model_type": "llama 1B Q4_K - Medium", "model_size": model.bytes} | fields,
            model_filename=f"renamed-{model.name}",
        )
        for model, speed in zip(models, speeds, strict=False)
    ]
    folder.mkdir()
    (folder / "out.jsonl").write_text(llama_lines(tests))
    assert (
        kernelfleet("import", folder / "out.jsonl", "--machine", folder.name, "--db", folder.parent / "x.db").returncode
        == 0
    )


def test_from_other_models_its_own_result_is_shown_and_not_used_and_partial_offload_is_refused(tmp_path):
    models = [header(tmp_path, replace(LLAMA_8B, layers=layers), f"m{layers}") for layers in (8, 16, 32)]
    gpu = {"backends": "CUDA", "gpu_info": "Acme"}
    benched(tmp_path / "without", models, [40, 21])
    benched(tmp_path / "with", models, [40, 21, 999])
    benched(tmp_path / "one-model", models, [40])
    benched(tmp_path / "split", models, [400, 210], n_gpu_layers=20, **gpu)
    found = {row.machine: row for row in predicted(tmp_path / "x.db", models[2], known=models).every}
    assert found["with"].tokens_per_s == found["without"].tokens_per_s == pytest.approx(10.8, rel=0.1)
    assert (found["with"].measured_tokens_per_s, found["with"].fits) == (pytest.approx(999), True)
    assert (found["without"].measured_tokens_per_s, found["without"].fits) == (None, None)
    assert "no llama-bench results for 2 other models" in found["one-model"].reason
    assert "only a part of the model on the GPU" in found["split"].reason


def test_a_file_of_the_same_size_in_another_type_is_another_model(tmp_path):
    known = [header(tmp_path, replace(LLAMA_8B, layers=layers), f"m{layers}") for layers in (8, 16)]
    benched(tmp_path / "host", known, [40, 21], model_type="llama 1B Q4_0")
    found = predicted(tmp_path / "x.db", header(tmp_path, LLAMA_8B), known=known)
    assert found.every[0].tokens_per_s is None
    assert "m8.gguf and m16.gguf" in found.notes[-1]


def test_without_a_build_the_suite_says_what_to_set_and_predict_what_to_run(tmp_path, monkeypatch):
    monkeypatch.delenv("KERNELFLEET_GGML", raising=False)
    results = rows("run", "llm_nodes", cwd=tmp_path, code=3)
    assert all("set KERNELFLEET_GGML" in row["reason"] for row in results if row["variant"] == "one_thread")
    done = kernelfleet("predict", header(tmp_path, LLAMA_8B).path, cwd=tmp_path)
    assert done.returncode == 3
    assert "it has no results of `run llm`" in done.stdout
    assert "of KV cache" in done.stdout


@pytest.mark.slow
def test_each_type_and_op_is_right_in_real_ggml(tmp_path):
    cases = ["llm_product t=4, /all", "llm_experts kind=Q4_0,t=16,", "llm_small_op t=1,width=512", "op=route,t=1,"]
    cases += ["llm_attention t=16, width=64,", "llm_attention t=1, capped=True"]
    words = [word for case in cases for word in ("-k", case)]
    results = rows("run", "llm", "--check", *words, cwd=tmp_path, KERNELFLEET_GGML=llama_libraries())
    assert {row["status"] for row in results if row["variant"] == "one_thread"} == {"ok"}
    assert len({row["params"].get("kind") for row in results if row["status"] == "ok"} - {None}) == 18


@pytest.mark.slow
def test_the_whole_path_on_real_llama_cpp(tmp_path):
    """tests/scale/predictions.py measures the error. Other tests share the CPUs here, so this allows a wide one."""
    path = write_model(tmp_path / "small.gguf", Shape("llama", 8, 1024, 4096, 16, 4, 64, 8000, "Q8_0"))
    cases = ["llm_nodes", "op=norm", "op=add", "op=rope", "op=store", "op=swiglu,", "product[kind=Q8_0,t=1, take=1"]
    words = [word for case in [*cases, "attention[t=1, width=64, False,take=1"] for word in ("-k", f"{case} /one")]
    rows("run", "llm", *words, "--budget", 0.01, cwd=tmp_path, KERNELFLEET_GGML=llama_libraries())
    measured, _ = llama_bench(llama_program(), path, "-p", 0, "-n", 8, "-t", 1, "-fa", 1, "-r", 3)
    (tmp_path / "bench.json").write_text(json.dumps(measured))
    rows("import", "bench.json", "--machine", "here", cwd=tmp_path)
    [row] = rows("predict", path, "--prompt", 0, "--generate", 8, "--ops", cwd=tmp_path)
    assert (row["machine"], row["test"], row["threads"], row["basis"]) == ("here", "tg8", 1, "ops")
    assert row["measured_tokens_per_s"] == pytest.approx(statistics.median(measured[0]["samples_ts"]), rel=0.01)
    assert 1 / 3 < row["tokens_per_s"] / row["measured_tokens_per_s"] < 3
    assert row["ops"][0]["op"].startswith("ffn_")


@pytest.mark.slow
def test_large_models_are_predicted_from_small_ones_on_real_cloud_servers(tmp_path):
    """tests/scale/cloud_predictions.py scores them all."""
    for folder in ("servers", "models"):
        (tmp_path / folder).mkdir()
    files = sorted(real_cloud(tmp_path / "servers").iterdir())[::8]
    subprocess.run([sys.executable, shared("tools/headers.py"), tmp_path / "models"], check=True)
    rows("import", *files, "--machine-from", "file", cwd=tmp_path)
    models = sorted(read_models([tmp_path / "models"]), key=lambda model: model.bytes)
    found = rows("predict", *(m.path for m in models[3:]), *(f"--known={m.path}" for m in models[:3]), cwd=tmp_path)
    for test, most in (("tg128", 0.08), ("pp512", 0.1)):
        scored = [row for row in found if row["test"] == test and row["tokens_per_s"] and row["measured_tokens_per_s"]]
        assert len(scored) > 200
        assert statistics.median(abs(r["tokens_per_s"] / r["measured_tokens_per_s"] - 1) for r in scored) < most
        assert statistics.fmean(r["low"] <= r["measured_tokens_per_s"] <= r["high"] for r in scored) > 0.8
    from_five = rows("predict", models[5].path, *(f"--known={m.path}" for m in models[:5]), cwd=tmp_path)
    scored = [row for row in from_five if row["tokens_per_s"] and row["measured_tokens_per_s"]]
    assert statistics.fmean(r["low"] <= r["measured_tokens_per_s"] <= r["high"] for r in scored) > 0.85
