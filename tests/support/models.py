"""GGUF models with random weights, which llama-bench can run, and what llama.cpp reports about them."""

import json
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import pytest

from kernelfleet.kernels.models.header import bytes_of
from kernelfleet.kernels.models.weights import random_rows

#: What llama-quantize takes in place of a type whose blocks do not divide a row.
_FALLBACK = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0", "Q3_K": "Q4_0", "Q2_K": "Q4_0", "IQ4_XS": "IQ4_NL"}


@dataclass(frozen=True)
class Shape:
    architecture: str = "llama"
    layers: int = 2
    width: int = 256
    inner: int = 512
    heads: int = 4
    kv_heads: int = 2
    head_width: int = 64
    vocabulary: int = 1024
    kind: str = "Q4_K"
    tied: bool = False
    experts: int = 0
    used: int = 0
    window: int = 0

    def tensors(self):
        """Yield each tensor's name, shape and type. Some get more bits, as in llama-quantize's medium mixes."""
        rich = "Q6_K" if self.kind.endswith("_K") or self.kind in ("Q4_0", "IQ4_XS") else self.kind
        yield "token_embd.weight", (self.vocabulary, self.width), rich if self.tied else self.kind
        yield "output_norm.weight", (self.width,), "F32"
        if not self.tied:
            yield "output.weight", (self.vocabulary, self.width), rich
        for layer in range(self.layers):
            for name, shape in self._layer().items():
                is_rich = self.kind.endswith("_K") and layer % 2 and name.startswith(("attn_v.w", "ffn_down"))
                is_float = len(shape) == 1 or name.endswith("bias") or "gate_inp" in name
                yield f"blk.{layer}.{name}", shape, "F32" if is_float else rich if is_rich else self.kind

    def _layer(self):
        name, width, inner = self.architecture, self.width, self.inner
        queries, keys = self.heads * self.head_width, self.kv_heads * self.head_width
        weights = {"attn_norm": (width,), "attn_output": (width, queries), "ffn_norm": (width,)}
        if name == "phi3":
            weights |= {"attn_qkv": (queries + 2 * keys, width), "ffn_up": (2 * inner, width)}
        else:
            weights |= {"attn_q": (queries, width), "attn_k": (keys, width), "attn_v": (keys, width)}
        groups = {"_exps": (self.experts,)} if self.experts else {"": ()}
        for group, many in (groups | ({"_shexp": ()} if name == "qwen2moe" else {})).items():
            weights[f"ffn_down{group}"] = (*many, width, inner)
            if name != "phi3":
                weights[f"ffn_gate{group}"] = weights[f"ffn_up{group}"] = (*many, inner, width)
        if self.experts:
            weights["ffn_gate_inp"] = (self.experts, width)
        if name == "qwen2moe":
            weights["ffn_gate_inp_shexp"] = (width,)
        if name in ("qwen3", "qwen3moe", "gemma3"):
            weights |= {"attn_q_norm": (self.head_width,), "attn_k_norm": (self.head_width,)}
        if name == "olmoe":
            weights |= {"attn_q_norm": (queries,), "attn_k_norm": (keys,)}
        if name in ("gemma2", "gemma3"):
            weights |= {"post_attention_norm": (width,), "post_ffw_norm": (width,)}
        biased = ["attn_q", "attn_k", "attn_v"] if name.startswith("qwen2") else []
        if name == "gpt-oss":
            biased = [role for role, shape in weights.items() if len(shape) > 1]
            weights["post_attention_norm"], weights["attn_sinks"] = weights.pop("ffn_norm"), (self.heads,)
        biases = {f"{role}.bias": weights[role][:-1] for role in biased}
        return {f"{role}.weight": shape for role, shape in weights.items()} | biases


def write_model(path, shape=Shape(), weights=True, **writing):
    """Write a model, or without ``weights`` only its header. ``writing`` goes to `gguf.GGUFWriter`."""
    writer = gguf.GGUFWriter(path, shape.architecture, **writing)
    numbers = {
        "block_count": shape.layers,
        "context_length": 32768,
        "embedding_length": shape.width,
        "feed_forward_length": shape.inner,
        "vocab_size": shape.vocabulary,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_width,
        "attention.value_length": shape.head_width,
        "attention.sliding_window": shape.window,
        "expert_count": shape.experts,
        "expert_used_count": shape.used,
        "expert_feed_forward_length": shape.experts and shape.inner,
    }
    for name, value in numbers.items():
        if value:
            writer.add_uint32(f"{shape.architecture}.{name}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_logit_scale(1.0)
    writer.add_tokenizer_model("no_vocab")
    tensors = [
        (name, size, _FALLBACK.get(kind, kind) if size[-1] % 256 else kind) for name, size, kind in shape.tensors()
    ]
    for name, size, kind in tensors:
        stored = gguf.GGMLQuantizationType[kind]
        writer.add_tensor_info(name, size, np.dtype("float32"), bytes_of(kind, int(np.prod(size))), raw_dtype=stored)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_ti_data_to_file()
    rng = np.random.default_rng(0)
    for name, size, kind in tensors if weights else ():
        if "norm" in name:  # Small, so that a token's own embedding chooses its experts, and all are used.
            data = np.full(size, 0.1, np.float32)
        else:
            rows = int(np.prod(size[:-1]))
            distinct = random_rows(rng, kind, min(rows, 4001 if "embd" in name else 251), size[-1])
            data = np.resize(distinct * np.uint8("bias" not in name), (rows, distinct.shape[1]))
        writer.write_tensor_data(data)
    writer.close()
    return path


def llama_program():
    if not (program := shutil.which("llama-bench")):
        pytest.skip("llama-bench is not installed")
    return Path(program).resolve()


def llama_libraries():
    """Return the folder for KERNELFLEET_GGML: llama-bench's own in a build, or the one beside it once installed."""
    folder = llama_program().parent
    return str(folder if list(folder.glob("libggml*")) else folder.parent)


def llama_bench(program, model, *options):
    """Return llama-bench's rows, and its log."""
    command = [program, "-m", model, "-dev", "none", "-o", "json", "-v", *options]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout), done.stderr


def reported_memory(program, model, *options):
    """Return the bytes of all the buffers that llama.cpp says it has made for a test, and do not wait for the test.

    With a mapped file, it would count the weights that it rearranges twice.
    """
    usage = subprocess.run([program, "--help"], capture_output=True, text=True).stdout
    unmapped = ["--load-mode", "none"] if "--load-mode" in usage else ["-mmp", "0"]
    command, total = list(map(str, [program, "-m", model, "-dev", "none", "-v", "-fa", 1, *unmapped, *options])), 0
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True, "errors": "replace"}
    with subprocess.Popen(command, **pipes) as process:
        for line in process.stderr:
            total += sum(float(size) * 2**20 for size in re.findall(r"buffer size += +([\d.]+) MiB", line))
            if "CPU compute buffer size" in line:
                process.kill()
                return total
    raise AssertionError(f"llama-bench could not load {model}")
