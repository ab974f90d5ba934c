"""One blocked matrix multiply, ``C = A·Bᵀ``, for every number type and instruction set."""
