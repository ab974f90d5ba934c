// C = A B for row-major matrices, with a tile of C kept in registers while k is walked.
#pragma once

namespace tiled {

template <typename T, int ROWS, int COLUMNS>
inline void tile(T *c, const T *a, const T *b, int n, int k) {
    T sums[ROWS][COLUMNS] = {};
    for (int p = 0; p < k; p++)
        for (int i = 0; i < ROWS; i++)
            for (int j = 0; j < COLUMNS; j++) sums[i][j] += a[i * k + p] * b[p * n + j];
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < COLUMNS; j++) c[i * n + j] = sums[i][j];
}

template <typename T, int ROWS, int COLUMNS>
inline void strip(T *c, const T *a, const T *b, int n, int k) {
    int j = 0;
    for (; j + COLUMNS <= n; j += COLUMNS) tile<T, ROWS, COLUMNS>(c + j, a, b + j, n, k);
    for (; j < n; j++) tile<T, ROWS, 1>(c + j, a, b + j, n, k);
}

template <typename T, int ROWS, int COLUMNS>
void gemm(T *c, const T *a, const T *b, int m, int n, int k) {
    int i = 0;
    for (; i + ROWS <= m; i += ROWS) strip<T, ROWS, COLUMNS>(c + i * n, a + i * k, b, n, k);
    for (; i < m; i++) strip<T, 1, COLUMNS>(c + i * n, a + i * k, b, n, k);
}

}  // namespace tiled
