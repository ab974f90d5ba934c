"""The benchmarks whose times a dispatch policy is fitted to: the transformer operations, and the costs around them."""
