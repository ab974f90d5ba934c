"""NVIDIA GPUs as a stand-in for NVML describes them."""

from dataclasses import asdict, replace
from types import SimpleNamespace

import pynvml
import pytest
from support import fake_nvml
from support.fake_nvml import card, processes
from support.fixtures import HARDWARE

from kernelfleet.workers.devices.cuda import health, nvidia_gpus
from kernelfleet.workers.devices.registry import DEVICES, describe_device
from kernelfleet.workers.model.records import Machine

CUDA = DEVICES["cuda"]


@pytest.fixture
def detect(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def with_cards(*cards):
        fake_nvml.install(monkeypatch.setattr, *cards)
        hardware = replace(HARDWARE, gpus=[asdict(gpu) for gpu in nvidia_gpus(tmp_path)])
        return Machine(
            "m", hardware, {name: value for name, value in CUDA.environment_facts(tmp_path).items() if value}
        )

    return with_cards


def test_a_gpu_that_will_not_tell_its_memory_is_kept(detect):
    first, second = detect(card("NVIDIA GB10", capability=(12, 1)), card("GTX 1660", capability=(7, 5))).hardware.gpus
    assert first["name"] == "NVIDIA GB10"
    assert first["memory_bytes"] is None
    assert first["compute_capability"] == "12.1"
    assert first["tensor_cores"] is True
    assert second["tensor_cores"] is False


def test_a_broken_driver_is_not_a_host_without_a_gpu(monkeypatch, tmp_path):
    def refuse():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)

    monkeypatch.setattr(pynvml, "nvmlInit", refuse)
    assert nvidia_gpus(tmp_path) == []
    (tmp_path / "sys/bus/pci/devices/0").mkdir(parents=True)
    (tmp_path / "sys/bus/pci/devices/0/vendor").write_text("0x10de")
    (tmp_path / "sys/bus/pci/devices/0/class").write_text("0x030200")
    (gpu,) = nvidia_gpus(tmp_path)
    found = replace(HARDWARE, gpus=[vars(gpu)])
    assert "driver is not working" in CUDA.why_absent("cuda", found)
    assert "driver is not working" in Machine("m", found, {}).warnings[0]


def test_a_mig_slice_is_recorded_as_itself_and_not_as_its_card(detect):
    named = card("NVIDIA H100 MIG 3g.40gb", "MIG-aa", memory=SimpleNamespace(total=40 << 30))
    unnamed = card("NVIDIA H100", "MIG-bb", attributes=SimpleNamespace(gpuInstanceSliceCount=1, memorySizeMB=9_984))
    machine = detect(card(mig=[1, 1], slices={0: named, 4: unnamed}, memory=SimpleNamespace(total=80 << 30)))
    assert machine.hardware.stable_facts["gpus"] == ["NVIDIA H100 MIG 1g.10gb", "NVIDIA H100 MIG 3g.40gb"]
    assert [gpu["memory_bytes"] for gpu in machine.hardware.gpus] == [40 << 30, None]
    assert CUDA.visible(machine.hardware) == ["MIG-aa", "MIG-bb"]
    assert describe_device("cuda:1", machine) == ("gpu", "NVIDIA H100 MIG 1g.10gb")


def test_a_card_that_cannot_be_used_says_why(detect):
    machine = detect(card(mig=[1, 1], slices={}), card(mode=pynvml.NVML_COMPUTEMODE_PROHIBITED), card(mig=[0, 1]))
    assert machine.warnings == [
        "GPU 0 is in MIG mode, and has no slice that can be used",
        "the compute mode of GPU 1 prohibits its use",
    ]
    assert CUDA.visible(machine.hardware) == ["2"]


def test_exclusive_process_mode_is_seen(detect):
    assert CUDA.admits_one_process(detect(card(mode=pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)).hardware)
    assert not CUDA.admits_one_process(detect(card(mode=pynvml.NVML_COMPUTEMODE_DEFAULT)).hardware)


def test_a_power_limit_is_part_of_the_environment_and_a_live_clock_is_not(detect):
    usual = detect(card(power_mw=700_000, max_mhz=1980, mhz=1980))
    assert usual.environment["gpu_power_limit_w"] == "700"
    assert usual.environment["gpu_max_sm_mhz"] == "1980"
    assert detect(card(power_mw=700_000, max_mhz=1980, mhz=345)) == usual
    assert detect(card(power_mw=300_000, max_mhz=1980)).environment != usual.environment


@pytest.mark.parametrize("visible", ["1", "GPU-bb"])
def test_a_devices_name_follows_the_gpus_that_were_visible(detect, monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    machine = detect(card("NVIDIA T4", "GPU-aaaa"), card("NVIDIA L4", "GPU-bbbb"))
    assert describe_device("cuda:0", machine) == ("gpu", "NVIDIA L4")
    assert describe_device("cpu", machine) == ("cpu", "Test CPU")
    assert describe_device("Vulkan0", machine) == ("unknown", "Vulkan0")


@pytest.mark.parametrize(
    ("readings", "flags"),
    [
        ([(1980, pynvml.nvmlClocksThrottleReasonGpuIdle, 1)] * 8, []),
        ([(1980, 0, 1)] * 7 + [(1900, pynvml.nvmlClocksThrottleReasonSwPowerCap, 1)], []),
        ([(900, pynvml.nvmlClocksThrottleReasonSwThermalSlowdown, 1)] * 8, ["GPU throttled to 900 MHz by heat"]),
        (
            [(1980, 0, 1)] * 5 + [(1900, pynvml.nvmlClocksThrottleReasonSwPowerCap, 1)] * 3,
            ["GPU throttled to 1900 MHz by its power limit"],
        ),
        ([(1200, 0, 1), (1980, 0, 1)] * 4, ["GPU clock between 1200 and 1980 MHz"]),
        ([(1980, 0, 1), (1980, 0, 3)], ["GPU shared with 2 other processes"]),
    ],
)
def test_only_a_disturbance_that_can_move_a_median_is_flagged(monkeypatch, readings, flags):
    watched = card()
    fake_nvml.install(monkeypatch.setattr, watched)
    monkeypatch.setattr(health, "_SECONDS_BETWEEN_READINGS", 0)
    monitor = health.CardMonitor(watched, watched)
    for mhz, reasons, count in readings:
        vars(watched).update(mhz=mhz, reasons=reasons, processes=processes(*range(count)))
        monitor.probe()
    assert monitor.flags() == flags
