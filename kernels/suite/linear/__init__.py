"""These kernels compute a linear layer in float32: ``out[t, n] = x[t, k]·w[n, k]ᵀ``, for ``t`` tokens.

This product is called the *projection*. It makes up most of a transformer's Q, K, V, O and feed-forward work.
"""
