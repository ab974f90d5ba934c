from collections import Counter

import pytest
from support.models import Shape, llama_program, reported_memory, write_model

from kernelfleet.kernels.models.architectures import ARCHITECTURES
from kernelfleet.kernels.models.memory import memory_of
from kernelfleet.kernels.models.model import read_models
from kernelfleet.kernels.models.steps import Attention, Product, TokenTest, operations


def model_of(folder, shape, weights=False):
    return read_models([write_model(folder / "m.gguf", shape, weights)])[0]


def flops(model, test, kind):
    return sum(count * op.flops for (_, op), count in operations(model, test).items() if isinstance(op, kind))


def test_a_token_multiplies_each_matrix_once_and_a_tied_embedding_gives_the_logits(tmp_path):
    model = model_of(tmp_path, Shape(tied=True))
    layer = 256 * (256 + 128 + 128 + 256) + 3 * 256 * 512
    assert flops(model, TokenTest(False, 10), Product) == pytest.approx(10 * 2 * (2 * layer + 256 * 1024))


def test_a_prompt_goes_in_steps_and_only_its_last_token_takes_the_last_layer_to_the_end(tmp_path):
    counts = operations(model_of(tmp_path, Shape()), TokenTest(True, 1100))
    by_role = Counter()
    for (role, op), count in counts.items():
        by_role[role, op.t] += count
    assert {t: count for (role, t), count in by_role.items() if role == "ffn_up"} == {512: 2, 76: 1, 1: 1}
    assert {t: count for (role, t), count in by_role.items() if role == "attn_q"} == {512: 4, 76: 2}
    assert by_role["output", 1] == 1


@pytest.mark.parametrize("test", [TokenTest(True, 700, 40), TokenTest(False, 64, 300), TokenTest(False, 128)])
def test_attention_counts_the_keys_that_each_query_sees_through_its_window(tmp_path, test):
    model = model_of(tmp_path, Shape("gemma3", layers=6, window=96))
    seen = sum(5 * min(place + 1, 96) + place + 1 for place in range(test.depth, test.context))
    assert flops(model, test, Attention) == pytest.approx(4 * 256 * seen, rel=0.005)


def test_a_token_reads_only_its_experts_and_a_prompt_reads_them_all(tmp_path):
    model = model_of(tmp_path, Shape("olmoe", layers=2, kv_heads=4, experts=16, used=2))
    for test, matrices in ((TokenTest(False, 1), 2), (TokenTest(True, 512), 16)):
        ups = [op for role, op in operations(model, test) if role == "ffn_up_exps" and op.t == test.tokens]
        assert [op.matrices for op in ups] == pytest.approx([matrices])


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_memory_is_what_llama_cpp_reports(tmp_path, name):
    experts = 8 * ("moe" in name or name == "gpt-oss")
    window = 128 * (ARCHITECTURES[name].full_every > 1)
    sizes = {
        "layers": 6,
        "kv_heads": 4,
        "vocabulary": 32000,
        "experts": experts,
        "used": experts // 4,
        "window": window,
    }
    model = model_of(tmp_path, Shape(name, kind="Q8_0", tied="gemma" in name, **sizes), weights=True)
    reported = reported_memory(llama_program(), model.path, "-p", 4096, "-n", 0)
    assert memory_of(model, 4096).total == pytest.approx(reported, rel=0.1)
