"""These kernels work on Q4_K, the GGUF format that stores 256 quantised weights in a block of 144 bytes."""
