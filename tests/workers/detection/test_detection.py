import os
import platform
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.commands import shared
from support.fixtures import HARDWARE

from kernelfleet.kernels import Case, InputError, benchmark
from kernelfleet.kernels.host import amx_permission
from kernelfleet.kernels.host.features import arm_features_from_os
from kernelfleet.workers.detection import accelerators, caps, cpuinfo, hardware, limits, macos
from kernelfleet.workers.measuring.eligibility import skip_reason
from kernelfleet.workers.model.records import Machine

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads a Linux /proc and /sys")

DUMPS = {
    "a64fx": ("A64FX", "neon sve fp16", "dotprod sve2"),
    "alder_lake_hybrid": ("12th Gen Intel(R) Core(TM) i7-1270P", "avx2 avx_vnni sse3", "avx512f"),
    "graviton2_16cpu": ("Neoverse-N1", "neon dotprod", "sve i8mm"),
    "graviton3": ("Neoverse-V1", "sve i8mm bf16", "sve2"),
    "haswell": ("Intel(R) Xeon(R) CPU E5-2680 v3 @ 2.50GHz", "avx2 fma f16c", "avx512f avx_vnni"),
    "neoverse_v2_sm4": ("Neoverse-V2", "sve2 i8mm bf16", "sse2"),
    "nvidia_gb10_hybrid": ("Cortex-X925 + Cortex-A725", "sve2 i8mm", "sme"),
    "power9": ("POWER9", "altivec", "neon sse2"),
    "raspberry_pi4": ("Cortex-A72", "neon", "dotprod fp16"),
    "riscv_x60": ("Spacemit(R) X60", "rvv", "neon"),
    "sapphire_rapids": ("Intel(R) Xeon(R) Platinum 8480+", "amx_tile amx_bf16 amx_int8 avx512_fp16", "amx_fp16"),
    "skylake_x": ("Intel(R) Xeon(R) Gold 6132 CPU @ 2.60GHz", "avx512f avx512bw", "avx512_vnni"),
    "zen3": ("AMD Ryzen 9 5950X 16-Core Processor", "avx2 sse4_2", "avx512f"),
    "zen4": ("AMD EPYC 9654 96-Core Processor", "avx512_vnni avx512_bf16", "avx_vnni amx_tile"),
    "zen5": ("AMD Ryzen 9 9950X 16-Core Processor", "avx512_bf16 avx_vnni", "amx_tile"),
}


def dump(name):
    return cpuinfo.parse(shared(f"data/cpuinfo/{name}.txt").read_text())


def test_every_dump_has_an_expectation():
    assert {path.stem for path in shared("data/cpuinfo").iterdir()} == set(DUMPS)


@pytest.mark.parametrize("name", DUMPS)
def test_a_real_dump_gives_its_model_and_features(name):
    model, present, absent = DUMPS[name]
    cpu = dump(name)
    assert cpu.model == model
    assert cpu.features >= set(present.split())
    assert cpu.features.isdisjoint(absent.split())


def test_real_hybrid_dumps_give_their_kinds_of_core_strongest_first():
    alder, gb10 = dump("alder_lake_hybrid").kinds, dump("nvidia_gb10_hybrid").kinds
    assert list(alder.items()) == [("performance", [*range(8)]), ("efficiency", [*range(8, 16)])]
    assert next(iter(gb10.items())) == ("Cortex-X925", [*range(5, 10), *range(15, 20)])


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.fixture
def host(tmp_path_factory, monkeypatch):
    """Detects a made-up Linux host."""
    monkeypatch.setattr(hardware, "_refused_by_llvm", frozenset)

    def detect(model="Xeon Gold 6132", flags="sse2 avx2", mhz=2600, memory=63_800 << 20, cpus=4, files=()):
        root = tmp_path_factory.mktemp("root")
        block = f"model name\t: {model}\ncpu MHz\t: {mhz}\nbogomips\t: {2 * mhz}\nflags\t: {flags}\n\n"
        write(root, {"proc/cpuinfo": "".join(f"processor\t: {n}\n{block}" for n in range(4)), **dict(files)})
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cpus)))
        monkeypatch.setattr(limits.psutil, "virtual_memory", lambda: SimpleNamespace(total=memory))
        return hardware.detect_hardware(root), root

    return detect


@linux_only
def test_a_reboot_keeps_the_hardware_class(host):
    before, _ = host()
    after, _ = host(mhz=1197, memory=63_793 << 20, flags="sse2 avx2 md_clear")
    assert before.class_key == after.class_key != host(memory=127_000 << 20)[0].class_key


@pytest.mark.parametrize("gib", [2, 6, 16, 24, 40, 512])
def test_a_few_megabytes_either_side_of_a_round_size_are_one_class(gib):
    assert len({replace(HARDWARE, memory_bytes=(gib << 30) + (mb << 20)).class_key for mb in (-9, 0, 9)}) == 1


@linux_only
def test_an_unreadable_core_count_is_null_and_models_stay_apart(host):
    (first, _), (second, _) = host("Model A", cpus=0), host("Model B", cpus=0)
    assert first.usable_cores is None
    assert first.class_key != second.class_key


@linux_only
@pytest.mark.parametrize(
    ("cpus", "files"),
    [
        (2, {}),
        (192, {"proc/self/cgroup": "0::/pod/box", "sys/fs/cgroup/pod/box/cpuset.cpus.effective": "7,9"}),
        (192, {"proc/self/cgroup": "0::/pod/box", "sys/fs/cgroup/pod/box/cpu.max": "max 100000"}
         | {"sys/fs/cgroup/pod/cpu.max": "250000 100000"}),
        (192, {"proc/self/cgroup": "4:cpu,cpuacct:/docker/x", "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000"}
         | {"sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000"}),
    ],
)  # fmt: skip
def test_usable_cores_are_the_least_of_affinity_cpuset_and_quota(host, cpus, files):
    found, root = host(cpus=cpus, files=files)
    assert found.usable_cores == len(hardware.choose_cpus(found, root=root)[1]) == 2


@linux_only
def test_a_container_has_its_own_memory(host):
    found, _ = host(files={"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": str(4 << 30)})
    assert found.memory_bytes == 4 << 30


@linux_only
def test_measuring_keeps_to_one_class_of_core_and_one_thread_of_each(host):
    files = {"sys/devices/cpu_core/cpus": "0-3", "sys/devices/cpu_atom/cpus": "4-5"}
    files |= {f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n & 2}-{n | 1}" for n in range(4)}
    found, root = host(cpus=6, files=files)
    assert hardware.choose_cpus(found, root=root) == ("performance", [2, 0])
    assert hardware.choose_cpus(found, [4, 5], root) == ("efficiency", [5, 4])
    with pytest.raises(InputError, match="one core class"):
        hardware.choose_cpus(found, [3, 4], root)


@linux_only
def test_caches_are_counted_once_however_many_cores_share_them(host):
    levels = [(1, "Data", "48K", None), (1, "Instruction", "32K", None), (3, "Unified", "32M", "0-3")]
    files = {
        f"sys/devices/system/cpu/cpu{cpu}/cache/index{index}/{name}": str(cpu if value is None else value)
        for cpu in range(4)
        for index, level in enumerate(levels)
        for name, value in zip(("level", "type", "size", "shared_cpu_list"), level, strict=True)
    }
    found, _ = host(files=files)
    assert (found.caches, found.all_caches) == ({"L1": 48 << 10, "L3": 32 << 20}, {"L1": 192 << 10, "L3": 32 << 20})


def reason(needs, found, **options):
    op = benchmark(reference=None, name="op")(lambda rng: Case())
    op.variant("v", needs=needs, **options)(print)
    return skip_reason(op.variants["v"], {}, found, 2)


@linux_only
def test_features_never_come_from_the_models_name(host):
    found, _ = host("Intel(R) Xeon(R) Platinum 8480+", flags="sse2 avx avx2")
    assert found.features == ["avx", "avx2", "sse2"]
    assert reason("avx512f", found) == "needs avx512f"


@linux_only
def test_amx_that_the_os_refuses_is_skipped_for_that_reason(monkeypatch):
    monkeypatch.setattr(amx_permission, "refusal", amx_permission.refusal.__wrapped__)
    monkeypatch.setattr(amx_permission, "_ARCH_PRCTL", -1)  # A real system call that really fails.
    assert "the OS refused permission to use AMX" in reason("amx_bf16", replace(HARDWARE, features=["amx_bf16"]))


def test_a_cap_is_its_own_class_and_skips_peers_that_it_cannot_hold():
    capped = caps.capped(HARDWARE, "sse2")
    assert capped.class_key != HARDWARE.class_key
    assert reason("avx2", capped) == "needs avx2"
    assert "cannot be limited to" in reason("module:numpy", capped)
    assert "cannot be limited to" in reason("", capped, role="peer")
    assert reason("module:numpy", HARDWARE) is None


def test_other_accelerators_are_seen(tmp_path):
    write(
        tmp_path, {"dev/neuron0": "", "sys/bus/pci/devices/0/vendor": "0x1002", "sys/bus/pci/devices/0/class": "0x0380"}
    )
    assert accelerators.other_accelerators(tmp_path) == ["GPU: AMD", "NPU: AWS Neuron"]


def test_a_mac_is_read_from_sysctl():
    lines = ["hw.optional.neon: 1", "hw.optional.arm.FEAT_DotProd: 1", "hw.optional.arm.FEAT_BF16: 0"]
    lines += ["hw.l2cachesize: 4194304", "hw.perflevel0.l2cachesize: 12582912", "machdep.cpu.brand_string: Apple M1"]
    cpu, caches = macos.parse("\n".join(lines))
    assert cpu.model == "Apple M1"
    assert cpu.features == {"neon", "dotprod"}
    assert caches == {"L2": 12 << 20}


def test_a_forced_blas_kernel_is_warned_of():
    assert "OPENBLAS_CORETYPE" in Machine("m", HARDWARE, {"blas_forced": "OPENBLAS_CORETYPE=Haswell"}).warnings[0]


def test_this_host_is_detected():
    found = hardware.detect_hardware()
    assert found.cpu
    assert found.usable_cores >= 1
    assert ("sse2" if platform.machine() == "x86_64" else "neon") in found.features


def test_kernels_get_the_arm_features_that_every_core_lists(tmp_path):
    cores = ("fp asimd asimddp i8mm bf16", "fp asimd asimddp bf16")
    (tmp_path / "cpuinfo").write_text("".join(f"processor\t: 0\nFeatures\t: {flags}\n\n" for flags in cores))
    assert arm_features_from_os(tmp_path / "cpuinfo") == {"neon", "dotprod", "bf16"}
