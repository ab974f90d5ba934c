import struct

import gguf
import numpy as np
import pytest
from support.commands import kernelfleet

from kernelfleet.kernels import InputError
from kernelfleet.kernels.models.weights import random_rows
from kernelfleet.kernels.suite.quantized.model_file import read_blocks, tensors_of
from kernelfleet.kernels.suite.quantized.q4k_format import random_blocks
from kernelfleet.workers.host.worker import Worker
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Result
from kernelfleet.workers.planning.selection import select

BLOCKS = random_blocks(np.random.default_rng(0), 6)


def write_model(path, quantised=True):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_token_list(["a", "b"])
    writer.add_tensor("norm", np.ones(8, np.float32))
    if quantised:
        writer.add_tensor("blk.0.q", BLOCKS.reshape(3, 288), raw_dtype=gguf.GGMLQuantizationType.Q4_K)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    return path


def test_a_models_q4k_tensors_are_found_and_mapped(tmp_path):
    (tensor,) = tensors_of(write_model(tmp_path / "a model.gguf"))
    assert (tensor.name, tensor.rows, tensor.k) == ("blk.0.q", 3, 512)
    np.testing.assert_array_equal(read_blocks(tensor.blocks, **tensor.source), BLOCKS)


@pytest.mark.slow
def test_they_are_measured_where_the_file_is_and_skipped_where_it_is_not(tmp_path):
    def outcomes():
        return [(e.benchmark, e.status) for e in Worker(plan).run() if isinstance(e, Result)]

    plan, _ = select(["q4k"], ["/simd", "/fused"], Settings(budget=0.01), write_model(tmp_path / "m.gguf"))
    assert [task.params["data"] for task in plan.tasks] == ["m.gguf:blk.0.q"] * 2
    assert outcomes() == [("q4k_whole", "ok"), ("q4k_matvec", "ok")]
    (tmp_path / "m.gguf").unlink()
    assert outcomes() == [("q4k_whole", "skipped"), ("q4k_matvec", "skipped")]


def test_each_kind_is_multiplied_once_at_each_of_the_models_shapes(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    for name, kind, rows in (
        ("q", "Q4_K", 5),
        ("k", "Q4_K", 5),
        ("up", "Q4_K", 9),
        ("v", "Q6_K", 5),
        ("out", "Q8_0", 7),
    ):
        blocks = random_rows(np.random.default_rng(rows), kind, rows, 256)
        writer.add_tensor(name, blocks, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    plan, _ = select([], ["t=8, /packed"], Settings(check=True), tmp_path / "m.gguf")
    results = [event for event in Worker(plan).run() if isinstance(event, Result)]
    assert [(r.benchmark, r.params["n"], r.params["data"], r.status) for r in results] == [
        ("matmul_q4_k", 5, "m.gguf:q", "ok"),
        ("matmul_q4_k", 9, "m.gguf:up", "ok"),
        ("matmul_q6_k", 5, "m.gguf:v", "ok"),
        ("matmul_q8_0", 7, "m.gguf:out", "ok"),
    ]


def test_a_model_without_a_benchmarks_kind_says_so(tmp_path):
    with pytest.raises(InputError, match="has no tensor for these benchmarks"):
        select(["matmul_q6_k"], [], Settings(), write_model(tmp_path / "m.gguf"))


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    whole = write_model(tmp_path / "m.gguf").read_bytes()
    for length in [*range(4, 300, 3), len(whole) - 1]:
        (tmp_path / "cut.gguf").write_bytes(whole[:length])
        with pytest.raises(InputError, match="is truncated"):
            tensors_of(tmp_path / "cut.gguf")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: write_model(path, quantised=False), "no Q4_K tensor; it holds F32"),
        (lambda path: path.write_text("version https://git-lfs"), "not a GGUF file"),
        (lambda path: path.touch(), "not a GGUF file"),
        (lambda path: None, "No such file"),
        (lambda path: path.write_bytes(b"GGUF" + struct.pack("<IQQ", 99, 0, 0)), "version 99"),
        (lambda path: path.write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0)), "the limit is"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(tmp_path, make, cause):
    make(tmp_path / "m.gguf")
    with pytest.raises(InputError, match=cause):
        tensors_of(tmp_path / "m.gguf")


def test_run_and_list_say_what_share_of_the_model_they_leave_out(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_tensor("left_out", np.zeros((51, 256), np.float16))
    writer.add_tensor("kept", np.zeros((32, 272), np.uint8), raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    for command in (["list"], ["run", "--check"]):
        done = kernelfleet(*command, "--gguf", "m.gguf", "-k", "t=1, /packed", cwd=tmp_path)
        assert "cover 25.0% of m.gguf's matrices by size; left out: F16 (75.0%)" in done.stderr
        assert done.returncode == 0
