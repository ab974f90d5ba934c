"""Projects in git repositories whose history a test writes, among them a real CMake and Google Benchmark one."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

from support.commands import ROOT

EXAMPLE = ROOT / "examples/cmake_project"
PYTHON = shlex.quote(sys.executable)
QUICKLY = ("--budget", 0.01)


def need_google_benchmark():
    if not (shutil.which("cmake") and Path("/usr/include/benchmark/benchmark.h").exists()):
        pytest.skip("cmake or Google Benchmark (libbenchmark-dev) is not installed")


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "protocol.file.allow=always"]
    done = subprocess.run(["git", *identity, *arguments], cwd=folder, capture_output=True, text=True, check=True)
    return done.stdout.strip()


def commit(folder, message, files=None):
    """Write some files, commit everything, and return the commit's id."""
    for name, text in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", message)
    return git(folder, "rev-parse", "HEAD")


def project(folder, toml, **files):
    commit(folder, "start", {"kernelfleet.toml": toml, ".gitignore": "*.db*\nignored\n"} | files)
    return folder


def program(name, command, tool="time", more=""):
    return f"[programs.{name}]\ncommand = {json.dumps(command)}\nformat = '{tool}'\n{more}\n"


def by_name(found):
    return {row["benchmark"]: row for row in found}


def cmake_project(folder):
    """Copy the example into a new repository, and return its first commit."""
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("build"), dirs_exist_ok=True)
    return commit(folder, "Start the project")


def checksum_with(more_work=0.0, note="", broken=False):
    """Return the example's library with a share of extra work in its checksum, or with a syntax error."""
    text = (EXAMPLE / "kernels.c").read_text()
    original = "for (size_t i = 0; i < n; i++) hash = (hash ^ bytes[i]) * 16777619u;"
    assert original in text
    extra = f"\n    for (size_t i = 0; i < (size_t)(n * {more_work}); i++) hash = (hash ^ bytes[i]) * 16777619u;"
    text = text.replace(original, original + extra) if more_work else text
    return {"kernels.c": f"{text}/* {note} */\n" + "not C\n" * broken}


def tiny_llama(path):
    """Write a two-layer Llama with random weights and no vocabulary, which is enough for llama-bench."""
    width, hidden, tokens, layers = 128, 256, 256, 2
    rng = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(512)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_block_count(layers)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_vocab_size(tokens)
    writer.add_tokenizer_model("no_vocab")
    shapes = {"token_embd": (tokens, width), "output_norm": (width,), "output": (tokens, width)}
    block = dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (width, width))
    block |= {"attn_norm": (width,), "ffn_norm": (width,), "ffn_down": (width, hidden)}
    block |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width)}
    shapes |= {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", rng.normal(0, 0.02, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
