"""Other operations and other faults, written once verification had been tuned on the first set."""

import numpy as np

from faulty.operation import Operation, uniform

OUTSIDE = r"(?![^\[]*\])"
READ = r"(?<=[ (])([ab]\[[^\]]*\])(?! \+?=)"
RULES = [
    ("dropped tail", r"(for \(int \w = \d; \w < )(\w);", r"\1\2 / 4 * 4;"),
    ("dropped tail", r"(for \(int \w = \d; \w < )(\w);", r"\1(\2 < 128 ? \2 : 128);"),
    ("dropped tail", r"(for \(int (\w) = \d; \w < \w; )\w\+\+", r"\1\2 += 2"),
    ("overrun", r"(for \(int \w = \d; \w < )(\w);", r"\1(\2 + 15) / 16 * 16;"),
    ("overrun", r"(for \(int \w = )0;", r"\g<1>-1;"),
    ("swapped index", r"(?<=[ (])a\[", "b["),
    ("swapped index", r"\[i \* n \+ j\]", "[i * n + (j ^ 1)]"),
    ("swapped index", r"\[i \* n \+ j\]", "[i * 64 + j]"),
    ("swapped index", r"\[([ij])\]", r"[\1 & 31]"),
    ("swapped index", r"(?<=< )m;", "n;"),
    ("wrong sign", r" \* " + OUTSIDE, " * -"),
    ("wrong sign", READ, r"fmaxf(\1, 0)"),
    ("wrong sign", r"fmaxf", "fminf"),
    ("wrong sign", r"fabsf", ""),
    ("lowered precision", READ, r"(float)(_Float16)\1"),
    ("lowered precision", r"(out\[[^\]]*\]) = ([^;]*);", r"\1 = bf16(\2);"),
    ("lowered precision", r"(\w+) \+= ([^;)]*);", r"\1 = tf32(\1 + \2);"),
    ("uninitialised sum", r"(float|int32_t) (\w+) = 0;", r"volatile \1 \2;"),
    ("uninitialised sum", r"(float|int32_t) (\w+) = 0;", r"static \1 \2;"),
    ("uninitialised sum", r"out\[\w\] = 0;", ";"),
]
ROWS = {"m": 32, "n": 64}


def log_softmax(a):
    return a - np.logaddexp.reduce(a, 1, keepdims=True)


def gelu(a):
    return 0.5 * a * (1 + np.tanh(np.sqrt(2 / np.pi) * (a + 0.044715 * a**3)))


OPERATIONS = [
    Operation(
        "rmsnorm",
        """
        for (int i = 0; i < m; i++) {
            float sum = 0;
            for (int j = 0; j < n; j++) sum += a[i * n + j] * a[i * n + j];
            float scale = 1 / sqrtf(sum / n + 1e-6f);
            for (int j = 0; j < n; j++) out[i * n + j] = a[i * n + j] * scale * b[j];
        }""",
        lambda a, b: a / np.sqrt((a * a).mean(1, keepdims=True) + 1e-6) * b,
        ROWS,
        lambda m, n: ((m, n), n, (m, n)),
        faults=[("wrong constant", "1e-6f", "1e-5f"), ("wrong constant", " + 1e-6f)", ") + 1e-6f")],
    ),
    Operation(
        "log_softmax",
        """
        for (int i = 0; i < m; i++) {
            float top = -INFINITY; float sum = 0;
            for (int j = 0; j < n; j++) top = fmaxf(top, a[i * n + j]);
            for (int j = 0; j < n; j++) sum += expf(a[i * n + j] - top);
            for (int j = 0; j < n; j++) out[i * n + j] = a[i * n + j] - top - logf(sum);
        }""",
        log_softmax,
        ROWS,
        lambda m, n: ((m, n), (m, n)),
        faults=[
            ("missing maximum", "fmaxf(top, a[i * n + j])", "0"),
            ("missing maximum", "fmaxf(top, a[i * n + j])", "fmaxf(top, a[j])"),
            ("missing maximum", "-INFINITY", "-100"),
            ("missing maximum", "a[i * n + j] - top - logf(sum)", "logf(expf(a[i * n + j] - top) / sum)"),
        ],
    ),
    Operation(
        "gelu",
        """
        for (int i = 0; i < n; i++) {
            double x = a[i];
            out[i] = 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)));
        }""",
        gelu,
        {"n": 1024},
        lambda n: (n, n),
        faults=[("wrong constant", "0.044715", "0.04"), ("wrong constant", "0.7978845608028654", "0.8")],
    ),
    Operation(
        "column_sums",
        """
        for (int j = 0; j < n; j++) out[j] = 0;
        for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) out[j] += a[i * n + j];
        """,
        lambda a: a.sum(0),
        ROWS,
        lambda m, n: ((m, n), n),
        uniform,
    ),
    Operation(
        "matvec",
        """
        for (int i = 0; i < m; i++) {
            float sum = 0;
            for (int j = 0; j < n; j++) sum += a[i * n + j] * b[j];
            out[i] = sum;
        }""",
        lambda a, b: a @ b,
        {"m": 64, "n": 64},
        lambda m, n: ((m, n), n, m),
        uniform,
    ),
    Operation(
        "outer",
        "for (int i = 0; i < m; i++) for (int j = 0; j < n; j++) out[i * n + j] = a[i] * b[j];",
        np.outer,
        {"m": 64, "n": 64},
        lambda m, n: (m, n, (m, n)),
    ),
    Operation(
        "distances",
        """
        for (int i = 0; i < m; i++) {
            float sum = 0;
            for (int j = 0; j < n; j++) sum += fabsf( a[i * n + j] - b[j]);
            out[i] = sum;
        }""",
        lambda a, b: abs(a - b).sum(1),
        ROWS,
        lambda m, n: ((m, n), n, m),
    ),
    Operation(
        "largest_magnitude",
        "float top = 0; for (int i = 0; i < n; i++) top = fmaxf(top, fabsf( a[i])); out[0] = top;",
        lambda a: abs(a).max().reshape(1),
        {"n": 1024},
        lambda n: (n, 1),
    ),
    Operation(
        "leaky_relu",
        "for (int i = 0; i < n; i++) a[i] = fmaxf( a[i], 0.01f * a[i]);",
        lambda a: np.maximum(a, 0.01 * a),
        {"n": 1024},
        lambda n: (n, None),
        uniform,
        faults=[("wrong constant", "0.01f", "0.1f"), ("wrong constant", "0.01f", "0")],
    ),
    Operation(
        "variance",
        """
        for (int i = 0; i < m; i++) {
            double mean = 0; float sum = 0;
            for (int j = 0; j < n; j++) mean += a[i * n + j] / (double)n;
            for (int j = 0; j < n; j++) sum += ( a[i * n + j] - mean) * ( a[i * n + j] - mean);
            out[i] = sum / n;
        }""",
        lambda a: a.var(1),
        ROWS,
        lambda m, n: ((m, n), m),
        faults=[("wrong constant", "sum / n", "sum / (n - 1)"), ("wrong constant", "/ (double)n", "/ 64.0")],
    ),
    Operation(
        "saturating_add",
        "for (int i = 0; i < n; i++) { int sum = a[i] + b[i]; out[i] = sum > 255 ? 255 : sum; }",
        lambda a, b: np.minimum(a + b, 255),
        {"n": 1024},
        lambda n: (n, n, n),
        lambda rng, shape: rng.integers(0, 100, shape),
        ("uint8", "uint8"),
        faults=[
            ("lowered precision", "int sum", "uint8_t sum"),
            ("wrong sign", "+ b[i]", "+ (int8_t)b[i]"),
            ("wrong constant", "? 255", "? 254"),
            ("wrong constant", "> 255", "> 256"),
        ],
    ),
    Operation(
        "byte_differences",
        """
        for (int i = 0; i < m; i++) {
            int32_t sum = 0;
            for (int j = 0; j < n; j++) sum += abs( a[i * n + j] - b[j]);
            out[i] = sum;
        }""",
        lambda a, b: abs(a - b).sum(1),
        ROWS,
        lambda m, n: ((m, n), n, m),
        lambda rng, shape: rng.integers(0, 128, shape),
        ("uint8", "int32"),
        faults=[("wrong sign", "abs(", "abs((int8_t)"), ("lowered precision", "int32_t", "uint8_t")],
    ),
]
