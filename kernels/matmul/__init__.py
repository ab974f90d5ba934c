"""``C = A·Bᵀ`` for bf16 into float32, and for int8 into int32. bf16 is held as its bits, in uint16."""
