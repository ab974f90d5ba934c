"""These kernels pack the weights of a GEMM into the layout that XNNPACK's micro-kernels read.

The names are XNNPACK's. The input ``w[g, nc, kc]`` is indexed by group, output channel and input channel, which it
calls GOI. The output is *panels* of ``nr`` output channels. A panel holds ``kr`` consecutive weights of each channel
side by side, and ``sr`` above 1 also rotates each channel's weights within runs of ``kr·sr``.

With ``S = kr·sr`` and ``Kp`` = kc rounded up to S, a panel is ``nr`` biases and then ``Kp / kr`` *steps*. In step s,
the panel's channel j has ``kr`` weights from ``k = (s div sr)·S + ((s + j) mod sr)·kr``. Padding is zero.

Kernels take ``(w, bias, layout, out)``. An empty bias means none, and ``layout`` is ``Fixed(nr, kr, sr)``.
"""


def packed_size(shape: tuple[int, ...], nr: int, kr: int, sr: int) -> int:
    """Return the number of floats that weights of this shape take when packed, with their biases and padding."""
    groups, nc, kc = shape
    return groups * -(-nc // nr) * nr * (1 + -(-kc // (kr * sr)) * kr * sr)
