import struct

import gguf
import numpy as np
import pytest

from kernelfleet.kernels import InputError
from kernelfleet.kernels.q4k.formula import random_blocks
from kernelfleet.kernels.q4k.model_file import read_blocks, tensors_of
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


def test_they_are_measured_where_the_file_is_and_skipped_where_it_is_not(tmp_path):
    def outcomes():
        return [(e.benchmark, e.status) for e in Worker(plan).run() if isinstance(e, Result)]

    plan, _ = select(["q4k"], ["/simd", "/fused"], Settings(budget=0.01), write_model(tmp_path / "m.gguf"))
    assert [task.params["data"] for task in plan.tasks] == ["m.gguf:blk.0.q"] * 2
    assert outcomes() == [("q4k_whole", "ok"), ("q4k_matvec", "ok")]
    (tmp_path / "m.gguf").unlink()
    assert outcomes() == [("q4k_whole", "skipped"), ("q4k_matvec", "skipped")]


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
