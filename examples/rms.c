/* Root-mean-square normalisation, as in a transformer's layers: out = x / sqrt(mean(x * x) + eps). */
#include <math.h>

void rms_scalar(float *out, const float *x, int n, float eps) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += x[i] * x[i];
    float scale = 1 / sqrtf((float)(sum / n) + eps);
    for (int i = 0; i < n; i++) out[i] = x[i] * scale;
}

#if defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>

/* The number of sums that are kept apart, so that one addition need not wait for the last. */
#ifndef UNROLL
#define UNROLL 1
#endif

void rms_avx2(float *out, const float *x, int n, float eps) {
    __m256 sums[UNROLL];
    for (int u = 0; u < UNROLL; u++) sums[u] = _mm256_setzero_ps();
    int i = 0;
    for (; i + 8 * UNROLL <= n; i += 8 * UNROLL) {
        for (int u = 0; u < UNROLL; u++) {
            __m256 values = _mm256_loadu_ps(x + i + 8 * u);
            sums[u] = _mm256_fmadd_ps(values, values, sums[u]);
        }
    }
    for (int u = 1; u < UNROLL; u++) sums[0] = _mm256_add_ps(sums[0], sums[u]);
    float lanes[8], sum = 0;
    _mm256_storeu_ps(lanes, sums[0]);
    for (int lane = 0; lane < 8; lane++) sum += lanes[lane];
    for (; i < n; i++) sum += x[i] * x[i];

    float scale = 1 / sqrtf(sum / n + eps);
    __m256 scales = _mm256_set1_ps(scale);
    for (i = 0; i + 8 <= n; i += 8) _mm256_storeu_ps(out + i, _mm256_mul_ps(_mm256_loadu_ps(x + i), scales));
    for (; i < n; i++) out[i] = x[i] * scale;
}
#endif
