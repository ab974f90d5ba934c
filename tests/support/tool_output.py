"""Made-up output of the tools that can be imported. Every time is in nanoseconds."""

import json
from datetime import UTC, datetime, timedelta


def night(index):
    return (datetime(2019, 1, 1, tzinfo=UTC) + timedelta(days=index)).isoformat()


def google_entry(name, ns, family=0, **fields):
    entry = {"name": name, "family_index": family, "run_name": name, "run_type": "iteration", "iterations": 1000}
    return entry | {"real_time": ns, "cpu_time": ns, "time_unit": "ns"} | fields


def google(entries, day=0, **context):
    context = {"date": night(day), "host_name": "box", "executable": "./bench", "num_cpus": 4} | context
    return json.dumps({"context": context, "benchmarks": entries}, indent=2) + "\n"


def llama_test(ns, day=0, **fields):
    test = {"build_commit": f"ab{day:06}", "build_number": 6000, "cpu_info": "Acme 9000", "gpu_info": "Acme GPU"}
    test |= {"backends": "CUDA", "model_filename": "/m/tiny.gguf", "model_type": "llama 1B Q4_0", "model_size": 700}
    test |= {"n_batch": 2048, "n_ubatch": 512, "n_threads": 8, "poll": 50, "n_gpu_layers": 99, "flash_attn": False}
    test |= {"use_mmap": True, "n_prompt": 512, "n_gen": 0, "test_time": night(day), "avg_ns": ns, "stddev_ns": 0}
    test |= {"avg_ts": 512.5, "samples_ns": [ns, ns, ns]} | fields
    return {name: value for name, value in test.items() if value is not None}


def llama(tests):
    return json.dumps(tests, indent=2) + "\n"


def llama_lines(tests):
    return "".join(json.dumps(test) + "\n" for test in tests)


def pytest_test(full_name, ns, **stats):
    seconds = ns / 1e9
    stats = {"min": seconds, "median": seconds, "iqr": 0, "rounds": 3, "iterations": 1, "data": [seconds] * 3} | stats
    return {"name": full_name.rpartition("::")[2], "fullname": full_name, "params": {"n": 1}, "stats": stats}


def pytest_benchmark(tests, day=0, python="3.12.3", **machine):
    machine = {"node": "box", "python_implementation": "CPython", "python_version": python} | machine
    document = {"machine_info": machine, "commit_info": {"id": f"c{day:06}", "branch": "main"}, "benchmarks": tests}
    return json.dumps(document | {"datetime": night(day)}, indent=2) + "\n"


def nvbench_state(ns, size=1, device=0, tag="nv/cold/time/gpu/mean"):
    summaries = [{"tag": tag, "data": [{"name": "value", "type": "float64", "value": repr(ns / 1e9)}]}]
    axes = [{"name": "Elements", "type": "int64", "value": str(size)}]
    return {"name": "state", "device": device, "axis_values": axes, "summaries": summaries, "is_skipped": False}


def nvbench(benchmarks):
    """``benchmarks`` holds pairs of a name and its states."""
    devices = [{"id": number, "name": "Acme GPU"} for number in range(2)]
    entries = [{"name": name, "states": states} for name, states in benchmarks]
    return json.dumps({"meta": {"argv": ["bin/micro"]}, "devices": devices, "benchmarks": entries}, indent=2) + "\n"


def hyperfine_command(command, ns, **fields):
    seconds = ns / 1e9
    return {"command": command, "mean": seconds, "median": seconds, "times": [seconds], "exit_codes": [0]} | fields


def hyperfine(commands):
    return json.dumps({"results": commands}, indent=2) + "\n"


def asv(times, python="3.12"):
    """``times`` holds pairs of a name and its time."""
    document = {"commit_hash": "c0", "date": 1.8e12, "params": {"machine": "box"}, "python": python}
    document["result_columns"] = ["result", "params", "version", "started_at"]
    return json.dumps(document | {"results": {name: [[ns / 1e9], [], "v", 1.9e12] for name, ns in times}}) + "\n"


def backend_ops_line(operation, ns):
    rate = "117.44 MFLOP/run - \x1b[1;34m  1.00 TFLOPS\x1b[0m"
    return f"  {operation}(type=f32,ne=[4096,1,1,1]):       8190 runs - {ns / 1000:8.2f} us/run - {rate}\n"


def backend_ops(lines):
    return "Testing 1 devices\n\nBackend 1/1: CUDA0\n  Device description: Acme GPU\n\n" + "".join(lines) + "OK\n"


def backend_ops_statement(operation, ns):
    row = {"test_time": night(0), "build_commit": "ab12", "backend_name": "CUDA0", "op_name": operation}
    row |= {"op_params": "type=f32,ne=[4096,1,1,1]", "test_mode": "perf", "supported": 1, "error_message": ""}
    row |= {"time_us": f"{ns / 1000:f}", "flops": "1000000000000.000000", "n_runs": 8190}
    values = ", ".join(f"'{value}'" for value in row.values())
    return f"INSERT INTO test_backend_ops ({', '.join(row)}) VALUES ({values});\n"


_OF_FIRST_RELEASE = [
    google([google_entry("BM_a", 5), google_entry("BM_cafe\u0301", 6, 1)]),
    google([google_entry("BM_twice", 52), google_entry("BM_twice", 217_000, 1)], host_name="other"),
    pytest_benchmark([pytest_test("json.py::test_load", 1e6), pytest_test("json.py::test_dump", 2e6, rounds=9)]),
    pytest_benchmark([pytest_test("a.py::test_x", 3e6), pytest_test("b.py::test_x", 4e6)], day=1),
    llama_lines([llama_test(1e9), llama_test(7e9, n_gpu_layers=0, defrag_thold=-1.0)]),
    llama([llama_test(2e9, gpu_info="llvmpipe (LLVM 17, 256 bits)", backends="Vulkan")]),
    llama([llama_test(3e9, cpu_info="Old CPU", backends=None, cuda=True, gpu_blas=True, metal=False)]),
    f"time,machine,benchmark,value,unit,params\n{night(0)},bo\u0302x,cafe\u0301,8,ns,k=e\u0301\n",
]
#: Files that kernelfleet 0.1 imported. tests/samples/imports/imported_by_0.1.jsonl is its export of them.
IMPORTED_BY_FIRST_RELEASE = [text.replace("2019-01-", "2030-01-") for text in _OF_FIRST_RELEASE]


def google_records(records):
    """Benchmarks come in pairs of namesakes, and an added one moves every family_index."""
    ranks = {number: rank for rank, number in enumerate(sorted(number for number, _ in records))}
    return google([google_entry(f"BM_{number // 2}", ns, ranks[number]) for number, ns in records])


def llama_tests(records):
    return [llama_test(ns, n_gen=number // 2 + 1, model_size=number % 2 + 1) for number, ns in records]


def pytest_name(number):
    return f"module{number % 3}.py::test_{number // 3}"


def llama_csv(records):
    tests = [{name: value for name, value in test.items() if name != "samples_ns"} for test in llama_tests(records)]
    lines = [",".join(f'"{int(v) if isinstance(v, bool) else v}"' for v in test.values()) for test in tests]
    return "\n".join([",".join(tests[0]), *lines, ""])


def table(header, row):
    return lambda records: header + "\n" + "".join(row(number, ns) + "\n" for number, ns in records)


#: Each takes pairs of a benchmark's number and its time.
WRITERS = {
    "google": google_records,
    "google csv": table("name,iterations,real_time,cpu_time,time_unit", lambda n, ns: f'"BM_{n}",9,{ns},{ns},ns'),
    "llama": lambda records: llama(llama_tests(records)),
    "llama lines": lambda records: llama_lines(llama_tests(records)),
    "llama csv": llama_csv,
    "pytest": lambda records: pytest_benchmark([pytest_test(pytest_name(n), ns) for n, ns in records]),
    "pytest csv": table("name,min,max,mean,median,rounds", lambda n, ns: f"{pytest_name(n)},0,1,1,{ns / 1e9},5"),
    "nvbench": lambda records: nvbench([(f"b{n}", [nvbench_state(ns)]) for n, ns in records]),
    "asv": lambda records: asv([(f"suite.time_{n}", ns) for n, ns in records]),
    "hyperfine": lambda records: hyperfine([hyperfine_command(f"sort {n}", ns) for n, ns in records]),
    "backend ops": lambda records: backend_ops([backend_ops_line(f"OP{n + 9}", ns) for n, ns in records]),
    "backend ops sql": lambda records: "".join(backend_ops_statement(f"OP{n + 9}", ns) for n, ns in records),
    "csv": table("time,machine,benchmark,value,unit", lambda n, ns: f"2019-01-01,m,b{n},{ns},ns"),
}
