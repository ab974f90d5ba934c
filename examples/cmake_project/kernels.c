#include <stddef.h>
#include <stdint.h>

/* The 32-bit FNV-1a hash. */
uint32_t checksum(const uint8_t *bytes, size_t n) {
    uint32_t hash = 2166136261u;
    for (size_t i = 0; i < n; i++) hash = (hash ^ bytes[i]) * 16777619u;
    return hash;
}

float sum(const float *x, size_t n) {
    float total = 0;
    for (size_t i = 0; i < n; i++) total += x[i];
    return total;
}
