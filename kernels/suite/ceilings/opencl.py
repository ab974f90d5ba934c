"""These OpenCL kernels measure a GPU's peak rates. Each does one thing only: read, copy, or multiply and add.

``data`` is an array of floats. In ``read`` and ``copy``, a work item handles four floats from each half of it.
"""

from kernelfleet.kernels.opencl import kernel

_SOURCE = """
kernel void read_all(global float4 *data) {
    float4 sum = data[get_global_id(0)] + data[get_global_id(0) + get_global_size(0)];
    if (sum.x + sum.y + sum.z + sum.w < 0)  // Never, but the compiler cannot know.
        data[0] = sum;
}

kernel void copy_half(global float4 *data) {
    data[get_global_id(0) + get_global_size(0)] = data[get_global_id(0)];
}

// Each round is 32 multiply-adds, in four chains.
kernel void multiply_add(global float *data, int rounds) {
    float factor = data[get_global_id(0)];
    float4 chains = factor + (float4)(0, 1, 2, 3);
    for (int round = 0; round < rounds; round++) {
        #pragma unroll
        for (int step = 0; step < 8; step++)
            chains = mad(chains, (float4)factor, (float4)factor);
    }
    if (chains.x + chains.y + chains.z + chains.w < 0)
        data[get_global_id(0)] = 0;
}
"""

read = kernel(_SOURCE, "read_all", lambda data: data.size // 8)
copy = kernel(_SOURCE, "copy_half", lambda data: data.size // 8)
fma = kernel(_SOURCE, "multiply_add", lambda data, rounds: data.size)
