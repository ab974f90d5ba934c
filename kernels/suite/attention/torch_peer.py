"""Prepare torch's attention, as `peers.pytorch` describes."""

from kernelfleet.kernels.peers.pytorch import Array, Prepared, tensors
from kernelfleet.kernels.suite.attention.formula import visible_keys


def for_attention(q: Array, k: Array, v: Array, causal: bool, out: Array) -> Prepared:
    """Prepare attention. torch has no ``out`` for it, so its time includes a copy of the answer."""
    torch, queries, keys, values, target = tensors(q[None], k[None], v[None], out[None])
    attend, options = torch.nn.functional.scaled_dot_product_attention, {"enable_gqa": len(q) != len(k)}
    if not causal or q.shape[1] == 1:  # Then heads that share their keys can be rows of one, which is faster.
        queries, target, options = queries.view(1, len(k), -1, q.shape[2]), target.view(1, len(k), -1, q.shape[2]), {}
    elif q.shape[1] == k.shape[1]:
        options["is_causal"] = True
    else:
        options["attn_mask"] = torch.from_numpy(visible_keys(q.shape[1], k.shape[1]))
    queries = queries.to(keys.dtype)
    return (lambda: target.copy_(attend(queries, keys, values, **options)),)


def for_unmasked_attention(q: Array, k: Array, v: Array, out: Array) -> Prepared:
    return for_attention(q, k, v, False, out)
