"""The operations and faults on which verification was tuned."""

import numpy as np

from faulty.operation import Operation, uniform

#: Matches only outside square brackets, so that an index is left alone.
OUTSIDE = r"(?![^\[]*\])"
RULES = [
    ("dropped tail", r"(for \(int \w = \d; \w < )(\w);", r"\1\2 - 1;"),
    ("dropped tail", r"(for \(int \w = \d; \w < )(\w);", r"\1(\2 & ~7);"),
    ("dropped tail", r"(for \(int \w = )0;", r"\g<1>1;"),
    ("overrun", r"(for \(int \w = \d; \w) <", r"\1 <="),
    ("swapped index", r"\[i \* n \+ j\]", "[j * m + i]"),
    ("swapped index", r"\[(\w) \* n \+", r"[\1 * m +"),
    ("swapped index", r"\[j\]", "[i % n]"),
    ("wrong sign", r" \+ " + OUTSIDE, " - "),
    ("wrong sign", r" - " + OUTSIDE, " + "),
    ("wrong sign", r"\+=", "-="),
    ("wrong sign", r" > ", " < "),
    ("wrong sign", r"(?<=[ (])([ab]\[[^\]]*\])(?! \+?=)", r"__builtin_fabsf(\1)"),
    ("lowered precision", r"(?<=[ (])([ab]\[[^\]]*\])(?! \+?=)", r"bf16(\1)"),
    ("lowered precision", r"(?<=[ (])([ab]\[[^\]]*\])(?! \+?=)", r"tf32(\1)"),
    ("lowered precision", r"float (\w+) = 0;", r"_Float16 \1 = 0;"),
    ("uninitialised sum", r"(float|int32_t) (\w+) = 0;", r"volatile \1 \2;"),
    ("uninitialised sum", r"(float|int32_t) (\w+) = 0;", r"static \1 \2 = 0;"),
    ("uninitialised sum", r"(out\[[^\]]*\]) =", r"\1 +="),
]
ROWS = {"m": 64, "n": 64}


def softmax(a):
    powers = np.exp(a - a.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


OPERATIONS = [
    Operation(
        "axpy",
        "for (int i = 0; i < n; i++) a[i] = a[i] + 0.5f * b[i];",
        lambda a, b: a + 0.5 * b,
        {"n": 1024},
        lambda n: (n, n, None),
        uniform,
    ),
    Operation(
        "dot",
        """
        float lanes[8] = {0}; float sum = 0; int i = 0;
        for (; i + 8 <= n; i += 8) for (int j = 0; j < 8; j++) lanes[j] += a[i + j] * b[i + j];
        for (; i < n; i++) sum += a[i] * b[i];
        for (int j = 0; j < 8; j++) sum += lanes[j];
        out[0] = sum;
        """,
        lambda a, b: (a @ b).reshape(1),
        {"n": 1024},
        lambda n: (n, n, 1),
        uniform,
        faults=[
            ("uninitialised sum", " = {0}", ""),
            ("dropped tail", "for (; i < n; i++) sum += a[i] * b[i];", ""),
            ("dropped tail", "sum += a[i] * b[i]", "sum = a[i] * b[i]"),
            ("swapped index", "b[i + j]", "b[i]"),
        ],
    ),
    Operation(
        "matmul",
        """
        for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) {
            float sum = 0;
            for (int l = 0; l < k; l++) sum += a[i * k + l] * b[l * n + j];
            out[i * n + j] = sum;
        }""",
        lambda a, b: a @ b,
        {"m": 32, "n": 32, "k": 32},
        lambda m, n, k: ((m, k), (k, n), (m, n)),
        faults=[
            ("swapped index", "b[l * n + j]", "b[j * k + l]"),
            ("swapped index", "a[i * k + l]", "a[l * m + i]"),
            ("swapped index", "a[i * k + l]", "a[i * n + l]"),
            ("swapped index", "l < k", "l < n"),
        ],
    ),
    Operation(
        "transpose",
        "for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) out[j * m + i] = a[i * n + j];",
        lambda a: a.T,
        ROWS,
        lambda m, n: ((m, n), (n, m)),
        uniform,
        faults=[("swapped index", "j * m + i", "j * n + i"), ("swapped index", "j < n", "j < m")],
    ),
    Operation(
        "softmax",
        """
        for (int i = 0; i < m; i++) {
            float top = -INFINITY; float sum = 0;
            for (int j = 0; j < n; j++) if (a[i * n + j] > top) top = a[i * n + j];
            for (int j = 0; j < n; j++) sum += out[i * n + j] = expf(a[i * n + j] - top);
            for (int j = 0; j < n; j++) out[i * n + j] /= sum;
        }""",
        softmax,
        ROWS,
        lambda m, n: ((m, n), (m, n)),
        faults=[
            ("missing maximum", " - top", ""),
            ("missing maximum", "-INFINITY", "0"),
            ("missing maximum", "top = a[i * n + j]", "top = a[i * n]"),
            ("missing maximum", "float top", "static float top"),
            ("lowered precision", "/= sum", "*= bf16(1 / sum)"),
        ],
    ),
    Operation(
        "logsumexp",
        """
        for (int i = 0; i < m; i++) {
            float top = -INFINITY; float sum = 0;
            for (int j = 0; j < n; j++) top = fmaxf(top, a[i * n + j]);
            for (int j = 0; j < n; j++) sum += expf(a[i * n + j] - top);
            out[i] = top + logf(sum);
        }""",
        lambda a: np.logaddexp.reduce(a, 1),
        ROWS,
        lambda m, n: ((m, n), m),
        uniform,
        faults=[
            ("missing maximum", "fmaxf(top, a[i * n + j])", "0"),
            ("missing maximum", "-INFINITY", "0"),
            ("missing maximum", "fmaxf(top, a[i * n + j])", "a[i * n + j]"),
            ("missing maximum", "top + logf", "logf"),
        ],
    ),
    Operation(
        "layernorm",
        """
        for (int i = 0; i < m; i++) {
            double mean = 0; float spread = 0;
            for (int j = 0; j < n; j++) mean += a[i * n + j];
            mean /= n;
            for (int j = 0; j < n; j++) { float d = a[i * n + j] - mean; spread += d * d; }
            float scale = 1 / sqrtf(spread / n + 1e-5f);
            for (int j = 0; j < n; j++) out[i * n + j] = (a[i * n + j] - mean) * scale * b[j];
        }""",
        lambda a, b: (a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 1e-5) * b,
        ROWS,
        lambda m, n: ((m, n), n, (m, n)),
        faults=[
            ("wrong constant", " + 1e-5f", ""),
            ("wrong constant", "1e-5f", "1e-6f"),
            ("wrong constant", "spread / n", "spread / (n - 1)"),
            ("swapped index", "mean /= n", "mean /= m"),
            ("uninitialised sum", "double mean = 0", "static double mean"),
        ],
    ),
    Operation(
        "convolve",
        """
        for (int i = 0; i < n; i++) {
            float sum = 0;
            for (int j = 0; j < 5; j++) if (i + j >= 2 && i + j < n + 2) sum += a[i + j - 2] * b[j];
            out[i] = sum;
        }""",
        lambda a, b: np.correlate(np.pad(a, 2), b),
        {"n": 512},
        lambda n: (n, 5, n),
        faults=[
            ("swapped index", "b[j]", "b[4 - j]"),
            ("dropped tail", ">= 2", "> 2"),
            ("dropped tail", "n + 2", "n + 1"),
            ("overrun", "n + 2", "n + 3"),
        ],
    ),
    Operation(
        "row_maximum",
        """
        for (int i = 0; i < m; i++) {
            float top = -INFINITY;
            for (int j = 0; j < n; j++) if (a[i * n + j] > top) top = a[i * n + j];
            out[i] = top;
        }""",
        lambda a: a.max(1),
        {"m": 16, "n": 1024},
        lambda m, n: ((m, n), m),
        faults=[("wrong constant", "-INFINITY", "0"), ("wrong constant", "-INFINITY", "1.175494e-38f")],
    ),
    Operation(
        "prefix_sum",
        "float sum = 0; for (int i = 0; i < n; i++) { sum += a[i]; out[i] = sum; }",
        np.cumsum,
        {"n": 512},
        lambda n: (n, n),
        uniform,
        faults=[("swapped index", "sum += a[i]; out[i] = sum;", "out[i] = sum; sum += a[i];")],
    ),
    Operation(
        "swiglu",
        "for (int i = 0; i < n; i++) out[i] = a[i] / (1 + expf(-a[i])) * b[i];",
        lambda a, b: a * np.exp(-np.logaddexp(0, -a)) * b,
        {"n": 1024},
        lambda n: (n, n, n),
        faults=[
            ("wrong sign", "-a[i]", "a[i]"),
            ("missing maximum", "/ (1 + expf(-a[i]))", "* expf(a[i]) / (1 + expf(a[i]))"),
            ("wrong constant", "out[i] = a[i]", "out[i] = fminf(a[i], 10)"),
        ],
    ),
    Operation(
        "int8_matvec",
        """
        for (int i = 0; i < m; i++) {
            int32_t sum = 0;
            for (int j = 0; j < n; j++) sum += a[i * n + j] * b[j];
            out[i] = sum;
        }""",
        lambda a, b: a @ b,
        ROWS,
        lambda m, n: ((m, n), n, m),
        lambda rng, shape: rng.integers(0, 16, shape),
        ("int8", "int32"),
        faults=[
            ("lowered precision", "int32_t", "int16_t"),
            ("wrong sign", "* b[j]", "* (uint8_t)b[j]"),
            ("wrong sign", "+= a[", "+= (uint8_t)a["),
        ],
    ),
]
