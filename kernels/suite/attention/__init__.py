"""These kernels compute attention as models use it: ``softmax(q·kᵀ / √dim)·v``, for ``q[heads, queries, dim]``.

The keys ``k`` and values ``v`` are called the *cache*, short for KV cache, and may be in half precision. Several heads
of ``q`` may share one head of the cache (grouped-query attention). In causal attention the queries are the last
positions, so query ``i`` sees the keys up to ``i + keys − queries``.

No kernel holds more than a small block of the scores ``q·kᵀ``. They use an online softmax: when a query's largest score
grows, what it has summed so far is scaled down to match.
"""
