"""The ops on the CPU. Matmul and dequantisation are those of the ``linear`` and ``q4k`` families."""
