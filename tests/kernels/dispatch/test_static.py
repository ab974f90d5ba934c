import pytest

from kernelfleet.kernels.dispatch import ALL, STATIC, Backend, Op, Request, Verdict, dispatch, estimate_cost

KIB, MIB = 1 << 10, 1 << 20


def on(place, op, size):
    return Request(op, size, **{f"{place}_bytes": size})


def test_matmul_on_the_gpu_goes_to_tensor_cores():
    decision = dispatch(on("gpu", Op.MATMUL, 4 * MIB))
    assert (decision.backend, decision.requires_promotion) == (Backend.GPU_TENSOR_CORE, False)
    assert decision.verdict is decision.refused_reason is Verdict.DISPATCHED
    assert decision.costs[Backend.GPU_TENSOR_CORE] == 1024
    assert list(decision.costs) == list(Backend)


def test_matmul_on_the_cpu_is_offloaded_at_a_price():
    here, there = (on(place, Op.MATMUL, 4 * MIB) for place in ("cpu", "gpu"))
    assert dispatch(here).backend.is_gpu
    assert estimate_cost(here, Backend.GPU_TENSOR_CORE) > estimate_cost(there, Backend.GPU_TENSOR_CORE)


@pytest.mark.parametrize(
    ("place", "op", "size", "backend"),
    [
        ("gpu", Op.ATTENTION, 512 * KIB, Backend.GPU_TENSOR_CORE),
        ("cpu", Op.ELEMENTWISE_UNARY, 4 * KIB, Backend.CPU_SIMD),
        ("cpu", Op.RMS_NORM, 4 * KIB, Backend.CPU_SIMD),
    ],
)
def test_the_table(place, op, size, backend):
    assert dispatch(on(place, op, size)).backend is backend


def test_the_first_backend_wins_a_tie_and_the_tie_is_named():
    decision = dispatch(on("cpu", Op.COPY, 4 * KIB))
    assert (decision.backend, decision.tied_with) == (Backend.CPU_SCALAR, "CPU_SIMD")
    assert dispatch(on("cpu", Op.COPY, 4 * KIB), reversed(Backend)).backend is Backend.CPU_SCALAR


def test_a_small_lookup_stays_on_the_cpu():
    assert dispatch(on("cpu", Op.EMBEDDING_LOOKUP, KIB)).backend.is_cpu


def test_the_given_base_costs():
    assert [line.compute for line in STATIC.explain(Request(Op.COPY, 1))] == [1024] * 5
    assert estimate_cost(on("cpu", Op.RMS_NORM, KIB), Backend.CPU_SIMD) == 3 * 1024
    assert estimate_cost(on("gpu", Op.RMS_NORM, KIB), Backend.GPU_COMPUTE) == 4 * 1024


def test_cold_data_needs_promotion_and_pays_for_it():
    cold, warm = (dispatch(on(place, Op.MATMUL, MIB)) for place in ("cold", "cpu"))
    assert cold.requires_promotion
    assert all(cold.costs[backend] > warm.costs[backend] for backend in Backend)


def test_an_unknown_op_is_refused_or_else_invalid():
    for op in (11, -1, "convolve", None):
        with pytest.raises(ValueError, match="unknown op"):
            Request(op, KIB)
    smuggled = Request(Op.COPY, KIB)
    object.__setattr__(smuggled, "op", 99)
    assert (dispatch(smuggled).verdict, dispatch(smuggled).backend) == (Verdict.INVALID, None)


def test_no_request_and_no_backend():
    assert dispatch(None).refused_reason is Verdict.NULL
    assert dispatch(Request(Op.COPY, KIB), []).refused_reason is Verdict.NO_VIABLE_BACKEND
    assert estimate_cost(None, Backend.NPU) == estimate_cost(Request(Op.COPY, KIB), 5) == 1_000_000


def test_the_largest_request_stays_below_the_cap_and_is_still_told_apart():
    request = Request(Op.MATMUL, 3 << 48, 1 << 48, 1 << 48, 1 << 48)
    decision = dispatch(request, ALL)
    assert max(decision.costs.values()) < 1_000_000
    assert decision.backend is Backend.GPU_TENSOR_CORE
    assert [line.total for line in STATIC.explain(request)] == list(decision.costs.values())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"total_bytes": -1}, "total_bytes must not be negative"),
        ({"total_bytes": 5, "gpu_bytes": 10, "cpu_bytes": -5}, "cpu_bytes must not be negative"),
        ({"total_bytes": 10, "gpu_bytes": 4, "cold_bytes": 4}, "add up to 8, not to the total 10"),
        ({"total_bytes": 1.5}, "whole number"),
        ({"total_bytes": 1 << 60}, "at most 2\\^50"),
        ({"total_bytes": 8, "shape": (1, 2)}, r"is \(m, n, k\)"),
        ({"total_bytes": 8, "shape": (1, 0, 2)}, "must be positive"),
    ],
)
def test_a_bad_request_names_its_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Request(Op.MATMUL, **arguments)


def test_the_kinds_of_op():
    assert [op for op in Op if op.is_compute_heavy] == [Op.MATMUL, Op.ATTENTION]
    assert [op for op in Op if op.is_lightweight] == [Op.ELEMENTWISE_UNARY, Op.COPY]
