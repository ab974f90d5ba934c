"""These benchmarks time matrix products on a GPU, in each number type that its tensor cores take."""
