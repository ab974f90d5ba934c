"""llama-bench's files for a fleet of cloud servers: made-up ones, and Spare Cores' real ones."""

import tarfile

from support.commands import shared
from support.tool_output import llama_lines, llama_test

_TG128 = {"n_prompt": 0, "n_gen": 128, "model_type": "llama 7B Q4_K - Medium", "model_filename": "llama-7b.Q4_K_M.gguf"}
CASE = "llama 7B Q4_K - Medium tg128"


def generating(tokens_per_s, cpu="Acme 9000", gpu="", **fields):
    on = {"backends": "CUDA", "n_gpu_layers": 999} if gpu else {"backends": "CPU", "n_gpu_layers": 0}
    return llama_test(round(128e9 / tokens_per_s), **(_TG128 | on | {"cpu_info": cpu, "gpu_info": gpu} | fields))


def write_servers(folder, servers):
    """``servers`` holds each one's tests, by its name."""
    folder.mkdir(exist_ok=True)
    for name, tests in servers.items():
        (folder / f"{name}.jsonl").write_text(llama_lines(tests))
    return folder


def made_up_cloud(folder):
    """Thirty CPUs whose speed and price rise with their number, of which the last names sort first, and two GPUs."""
    servers = {f"cpu-{99 - n}.large": [generating(1.1**n, n_threads=n)] for n in range(1, 31)}
    servers["zz-h100"] = [generating(200, gpu="NVIDIA H100"), generating(9, gpu="NVIDIA H100", n_gpu_layers=0)]
    servers["zz-l4"] = [generating(50, "Other 1", "NVIDIA L4")]
    write_servers(folder, servers)
    prices = {f"cpu-{99 - n}.large": 0.1 * 1.2**n for n in range(1, 31)} | {"zz-h100": 8, "zz-l4": 1}
    (folder / "a-price-list.csv").write_text(
        "machine,price_per_hour\n" + "".join(f"{k},{v}\n" for k, v in prices.items())
    )
    return folder


def real_cloud(folder):
    with tarfile.open(shared("data/cloud/llama_bench.tar.xz")) as archive:
        for member in archive:
            if member.isfile():
                (folder / member.name.rpartition("/")[2]).write_bytes(archive.extractfile(member).read())
    return folder
