"""Packing GEMM weights ``w[g, nc, kc]`` into panels of ``nr`` channels: XNNPACK's GOI layout.

With ``S = kr·sr`` and ``Kp`` = kc rounded up to S, a panel is ``nr`` biases and then ``Kp / kr`` steps. In step s,
lane j holds ``kr`` weights of its channel from ``k = (s div sr)·S + ((s + j) mod sr)·kr``. Padding is zero.

Kernels take ``(w, bias, layout, out)``. An empty bias means none, and ``layout`` is ``Fixed(nr, kr, sr)``.
"""


def packed_size(shape: tuple[int, ...], nr: int, kr: int, sr: int) -> int:
    groups, nc, kc = shape
    return groups * -(-nc // nr) * nr * (1 + -(-kc // (kr * sr)) * kr * sr)
