import struct
import time
from dataclasses import replace

import gguf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import Shape, write_model

from kernelfleet.kernels import InputError
from kernelfleet.kernels.models.header import read_header
from kernelfleet.kernels.models.memory import memory_of
from kernelfleet.kernels.models.model import read_models
from kernelfleet.kernels.models.steps import TokenTest, operations


def text(value):
    return struct.pack("<Q", len(value)) + value


def start(tensors=0, settings=0):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, settings)


def test_it_reads_what_the_gguf_package_reads(tmp_path):
    path = write_model(tmp_path / "m.gguf", Shape("qwen2", width=320, heads=5, kv_heads=1))
    theirs = [
        (t.name, tuple(t.shape), t.tensor_type.name, t.n_bytes, t.data_offset) for t in gguf.GGUFReader(path).tensors
    ]
    assert [(t.name, t.shape, t.kind, t.bytes, t.offset) for t in read_header(path).tensors] == theirs


def test_any_part_of_a_split_model_stands_for_the_whole_and_needs_the_others(tmp_path):
    [whole] = read_models([write_model(tmp_path / "whole.gguf", weights=False)])
    write_model(tmp_path / "m.gguf", weights=False, split_max_tensors=8)
    parts = sorted(tmp_path.glob("m-*.gguf"))
    assert len(parts) == 3
    [split] = read_models(parts[::-1])
    assert (split.name, split.bytes, split.layers) == (parts[0].name, whole.bytes, whole.layers)
    parts[1].unlink()
    with pytest.raises(InputError, match=f"{parts[1].name} is not beside it"):
        read_models(parts[:1])


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"<!DOCTYPE html>", "not a GGUF file"),
        (b"version https://git-lfs", "Git LFS pointer"),
        (b"GGUF" + struct.pack(">IQQ", 3, 0, 0), "big-endian"),
        (start(settings=2**40), "claims 1,099,511,627,776 settings"),
        (start(settings=1) + struct.pack("<Q", 2**63), "claims 9,223,372,036,854,775,808 bytes"),
        (start(settings=1) + text(b"a") + struct.pack("<IIQ", 9, 8, 2**32), "claims 4,294,967,296 texts"),
        (start(settings=1) + text(b"a") + struct.pack("<IIQ", 9, 9, 1), "a setting has the type 9"),
        (start(1) + text(b"w") + struct.pack("<I", 9), "has 9 axes"),
        (start(1) + text(b"w") + struct.pack("<IQQIQ", 2, 2**40, 2**40, 0, 0), "cannot be of F32"),
        (start(1) + text(b"w") + struct.pack("<IQIQ", 1, 100, 12, 0), "cannot be of Q4_K"),
        (start(1) + text(b"w") + struct.pack("<IQIQ", 1, 256, 777, 0), "weight type 777"),
        (start(), "the architecture None is not understood"),
    ],
)
def test_an_absurd_header_is_refused_with_its_cause(tmp_path, contents, cause):
    with (tmp_path / "m.gguf").open("wb") as file:
        file.write(contents)
        file.truncate(1 << 30)
    with pytest.raises(InputError, match=cause):
        read_models([tmp_path / "m.gguf"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"llama", b"mamba", "the architecture 'mamba' is not understood"),
        (b"blk.1.ffn_gate", b"blk.1.ssm_gate", "the tensor 'blk.1.ssm_gate.weight' is not understood"),
        (b"blk.1.attn_k.", b"blk.7.attn_k.", "'blk.7.attn_k.weight' is not understood"),
        (b"blk.1.attn_k.", b"blk.1.attn_v.", "comes twice"),
        (b"block_count\4\0\0\0\2", b"block_count\4\0\0\0\3", "no tensor blk.2.attn_output.weight"),
        (b"head_count_kv\4\0\0\0\2", b"head_count_kv\4\0\0\0\4", "the rest of the model needs"),
        (b"head_count\4\0\0\0\4", b"head_count\4\0\0\0\0", "head_count must be one number from 1"),
    ],
)
def test_what_is_not_understood_is_refused_by_name(tmp_path, old, new, cause):
    path = write_model(tmp_path / "m.gguf", weights=False)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_models([path])


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    shape = replace(Shape("gpt-oss"), experts=4, used=2, window=8)
    path = write_model(tmp_path_factory.mktemp("header") / "m.gguf", shape, weights=False)
    return path, path.read_bytes()


@settings(max_examples=400)
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.binary(max_size=8), st.integers(0, 8)), min_size=1, max_size=3))
def test_a_damaged_header_is_read_or_refused_and_never_hangs(header, edits):
    path, data = header
    for share, new, removed in edits:
        at = int(share**2 * len(data))
        data = data[:at] + new + data[at + (len(new) if removed % 2 else removed) :]
    path.write_bytes(data)
    started = time.process_time()
    try:
        [model] = read_models([path])
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert memory_of(model, 512).total > model.bytes
        assert all(op.flops > 0 for _, op in operations(model, TokenTest(True, 600)))
    assert time.process_time() - started < 5
