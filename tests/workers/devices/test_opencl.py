"""OpenCL, for real, on a CPU driver such as PoCL."""

import importlib.util
from dataclasses import asdict, replace

import pytest
from support.commands import ROOT, SAMPLES, rows
from support.fixtures import HARDWARE, measure, measure_all

from kernelfleet.kernels import InputError, benchmark, opencl
from kernelfleet.kernels.api import catalog
from kernelfleet.kernels.hashing.fingerprint import hashes_of
from kernelfleet.orchestrator.analysis.gpu_ceilings import gpu_ceilings_of
from kernelfleet.workers.detection.hardware import detect_hardware
from kernelfleet.workers.devices.opencl import detection
from kernelfleet.workers.devices.queued_work import UNSEEN_WORK
from kernelfleet.workers.devices.registry import DEVICES, describe_device
from kernelfleet.workers.host.worker import Worker
from kernelfleet.workers.model.plan import Settings
from kernelfleet.workers.model.records import Machine, Result
from kernelfleet.workers.planning.selection import select

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples/opencl_softmax.py"


@pytest.fixture(scope="module")
def cpu_driver():
    devices = detection.listed_devices() if importlib.util.find_spec("pyopencl") else []
    if not devices:
        pytest.skip("pyopencl or an OpenCL driver is not installed")
    if any(device["is_gpu"] for device in devices):
        pytest.skip("this host has an OpenCL GPU, so its CPU driver is not used")
    return devices[0]


@pytest.fixture(scope="module")
def results(cpu_driver):
    return measure(SAMPLES / "on_opencl.py", budget=0.01)


@pytest.fixture
def with_a_display(tmp_path):
    (tmp_path / "dev/dri").mkdir(parents=True)
    (tmp_path / "dev/dri/renderD128").touch()
    return tmp_path


def test_a_variant_is_verified_timed_and_stored_as_the_cpus_work(cpu_driver, tmp_path):
    rows("run", EXAMPLE, "--budget", 0.02, cwd=tmp_path)
    stored = rows("results", cwd=tmp_path)
    assert [row["variant"] for row in stored] == ["by_item", "by_group"]
    for row in stored:
        assert row["status"] == "ok"
        assert row["device"] == "opencl:0"
        assert row["clock"] == "device"
        assert row["error"] < 1e-5
        assert row["median_ns"] > 0
        assert row["backend"] == "CPU_SIMD"
    assert rows("machines", cwd=tmp_path)[0]["hardware_class"] == detect_hardware().class_key


def test_a_wrong_kernel_costs_only_its_result(results):
    assert "was not written" in results["scale/short"].reason
    assert results["scale/overrun"].reason.endswith("wrote past the end of argument 3")
    assert "does not compile" in results["scale/misspelt"].reason
    assert "undeclared identifier 'b'" in results["scale/misspelt"].reason


def test_a_result_names_its_driver_and_that_drivers_threads(results, cpu_driver):
    assert results["busy/fma"].compiler.endswith(cpu_driver["driver"])
    assert 1 <= results["busy/fma"].threads <= detect_hardware().usable_cores


def test_the_device_clock_is_used_only_if_it_sees_all_the_work(results):
    assert results["busy/fma"].clock == "device"
    assert results["scale/keeps_its_event"].clock == "python"
    assert results["busy/hides_a_kernel"].clock == "python"
    assert UNSEEN_WORK in results["busy/hides_a_kernel"].noise


def test_a_cold_case_of_bf16_is_timed_one_call_at_a_time(results):
    result = results["widen/bits"]
    assert (result.status, result.error) == ("ok", 0)
    assert (result.cold, result.calls_per_sample) == (True, 1)


def test_a_returned_array_is_verified(results):
    assert results["returned/array"].error == 0


#: Makes the CPU driver answer as Apple's does, and refuse a sub-buffer that Apple's would.
AS_APPLE = """
import pyopencl as cl
cl.Platform.name, cl.Device.mem_base_addr_align, sub_region = "Apple", 32768, cl.Buffer.get_sub_region
def aligned_only(buffer, origin, size):
    assert origin % 4096 == 0, "MISALIGNED_SUB_BUFFER_OFFSET"
    return sub_region(buffer, origin, size)
cl.Buffer.get_sub_region = aligned_only
"""


def test_apples_alignment_is_met_and_its_clock_is_not_used(cpu_driver, tmp_path):
    (tmp_path / "apple.py").write_text((SAMPLES / "on_opencl.py").read_text() + AS_APPLE)
    found = measure(tmp_path / "apple.py", k=["busy/fma", "scale/overrun"], budget=0.01)
    assert found["busy/fma"].status == "ok"
    assert found["busy/fma"].clock == "python"
    assert found["scale/overrun"].reason.endswith("wrote past the end of argument 3")


def test_a_host_with_no_driver_skips_with_the_reason(cpu_driver, monkeypatch, tmp_path):
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    assert {result.reason for result in measure_all(EXAMPLE)} == {"needs OpenCL: this host has no OpenCL driver"}


def test_a_cpu_driver_is_not_a_gpu(cpu_driver, with_a_display):
    assert detection.opencl_gpus(with_a_display) == []
    assert describe_device("opencl:0", Machine("m", HARDWARE, {})) == ("cpu_driver", "OpenCL CPU driver")
    ceilings = measure_all("gpu_bandwidth", "gpu_peak_f32", k=["/opencl"])
    assert {result.reason for result in ceilings} == {"needs opencl_gpu: no GPU was found through pyopencl"}


def test_no_driver_is_loaded_on_a_host_without_a_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(detection, "listed_devices", lambda: pytest.fail("the drivers were loaded"))
    monkeypatch.setattr(detection.sys, "platform", "linux")
    assert detection.opencl_gpus(tmp_path) == []


def test_a_gpu_is_part_of_the_hardware_class_and_an_nvidia_card_counts_once(cpu_driver, monkeypatch, with_a_display):
    amd = cpu_driver | {"id": "1:0", "name": "AMD Radeon", "is_gpu": True, "vendor_id": 0x1002}
    nvidia = cpu_driver | {"id": "2:0", "name": "NVIDIA L4", "is_gpu": True, "vendor_id": 0x10DE}
    monkeypatch.setattr(detection, "listed_devices", lambda: [cpu_driver, amd, nvidia])
    through_nvml = {"name": "NVIDIA L4", "problem": None, "tensor_cores": True}
    hardware = replace(HARDWARE, gpus=[through_nvml, *map(asdict, detection.opencl_gpus(with_a_display))])
    assert hardware.stable_facts["gpus"] == ["AMD Radeon", "NVIDIA L4"]
    assert DEVICES["opencl"].visible(hardware) == ["1:0", "2:0"]
    assert describe_device("opencl:0", Machine("m", hardware, {})) == ("gpu", "AMD Radeon")
    assert DEVICES["cuda"].capabilities(replace(hardware, gpus=hardware.gpus[1:])) == set()


def test_each_gpu_gets_ceilings_of_its_own(cpu_driver):
    """The CPU driver is passed off as two GPUs, which detection never does."""
    gpu = {"name": "Posing", "problem": None, "kind": "opencl", "driver_id": cpu_driver["id"]}
    worker = Worker(select(["gpu_bandwidth"], ["mib=2,take=1]/opencl"], Settings(budget=0.02))[0])
    worker.machines = [replace(m, hardware=replace(m.hardware, gpus=[gpu] * 2)) for m in worker.machines]
    measured = [event for event in worker.run() if isinstance(event, Result)]
    assert [result.status for result in measured] == ["ok"] * 4
    ceilings = gpu_ceilings_of(measured)
    assert ceilings.keys() == {("here", "opencl:0"), ("here", "opencl:1")}
    assert ceilings["here", "opencl:1"].bytes_per_ns[2] > 0


@pytest.mark.parametrize(("old", "new"), [("top = -INFINITY", "top = -1e30f"), ("out: len(x))", "out: x.shape[0])")])
def test_the_code_hash_follows_the_source_and_the_sizes(tmp_path, old, new):
    def code_hash(name, text):
        (tmp_path / name).write_text(text)
        declared = catalog.load_file(tmp_path / name)["softmax"]
        return hashes_of(declared, declared.variants["by_item"]).code

    before = code_hash("before.py", EXAMPLE.read_text())
    assert code_hash("same.py", EXAMPLE.read_text()) == before
    assert code_hash("after.py", EXAMPLE.read_text().replace(old, new)) != before


def test_a_mistake_in_a_declaration_is_refused_at_once():
    with pytest.raises(InputError, match="text of an OpenCL program"):
        opencl.kernel("softmax.cl", "by_item", 1)
    with pytest.raises(InputError, match='goes with device="cuda"'):
        benchmark(reference=None, name="op")(print).variant("v", device="opencl", arrays="torch")
