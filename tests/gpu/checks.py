"""What gpu-check does, most valuable first, since time may run out.

A check returns a line for the table. It raises Failed or Skipped; a question cannot be wrong, and
fails only if it gets no answer.
"""
import csv
import json
import re
import statistics
from collections import namedtuple
from functools import partial

import recording
from expectations import APPS, DOWN, MIB, UP, differences
from machine import BUNDLE, GPUPROF, Failed, Machine, Skipped, find_tool, last_json
from workloads import STEPS

Check = namedtuple("Check", "name run is_question", defaults=[False])

STREAM_BYTES = 512 * MIB  # of `probe stream`
DRAM_READ = re.compile(r"dram__bytes(_op)?_read\.sum")
NO_COUNTERS = re.compile("permission|ERR_NVGPUCTRPERM|MPS|another|not support", re.I)


def require(condition, problem):
    if not condition:
        raise Failed(problem)


def require_near(found, wanted, share, what):
    require(abs(found - wanted) <= share * wanted,
            f"{what}: {found:.6g} is not within {share:.0%} of {wanted:.6g}")
    return f"{what}: {found:.6g} against {wanted:.6g}"


def require_complete(report):
    capture = report["capture"]
    require(capture["complete"], f"the capture is incomplete: {capture['warnings']}")


def kernel_count(report):
    return sum(row["count"] for row in report["kernels"])


def app_command(machine, app, shared=False):
    return app.command(machine.program(app.program, shared).parent)


def doctor(machine):
    if find_tool("nvidia-smi"):
        machine.run(find_tool("nvidia-smi"), check=False)
    done = machine.run(GPUPROF, "doctor", check=False)
    lines = (done.stdout + done.stderr).splitlines()
    require(done.returncode == 0, "; ".join(line for line in lines if not line.startswith("ok")))
    return "; ".join(lines[:3])


def expectations(name, collector, machine):
    app = APPS[name]
    report, done = machine.profile(
        f"{name}-{collector}", app_command(machine, app, shared=collector == "hooks"),
        "--collector", collector, env={**machine.runtime_env(), **app.env})
    require(done.stdout == app.output, f"the program printed {done.stdout!r}")
    problems = differences(app, report, collector)
    require(not problems, "; ".join(problems))
    return "as expected"


def bare_preload(machine):
    app = APPS["kernels"]
    machine.run(*app_command(machine, app), env={
        **machine.runtime_env(), "LD_PRELOAD": BUNDLE / "lib/libgpuinject.so",
        "GPUPROF_OUTPUT": machine.results / "traces/preload.pftrace"})
    problems = differences(app, machine.report("preload"), "cupti")
    require(not problems, "; ".join(problems))
    return "as expected"


def selection(machine):
    report, _ = machine.profile("selection", app_command(machine, APPS["graphs"]), "--kernel",
                                "left*", "--nvtx-include", "replay", "--skip", "1",
                                env=machine.runtime_env())
    found = {row["name"]: row["count"] for row in report["kernels"]}
    require(found == {"left(float*)": 2}, f"expected two of the graph's left nodes: {found}")
    return "a graph's nodes are chosen by name, range and count"


def raw_streams(name, machine):
    app = APPS[name]
    streams, _ = machine.record(name, app_command(machine, app), env=app.env)
    require(streams.calls, "the recorder saw no call")
    return f"{len(streams.calls)} callbacks, {len(streams.kernels)} kernel records"


def torch_counts(name, machine):
    machine.need_framework("torch", *["triton"] * (name in ("triton", "torch-compile")))
    seconds = 90 if name == "torch-compile" else 40
    report, _ = machine.profile(name, machine.workload(name), "--capture", "profiler-api",
                                seconds=seconds)
    require_complete(report)
    theirs = last_json(machine.run(*machine.workload(name, "--torch-profiler"),
                                   seconds=seconds).stdout)["kernels"]
    ours = kernel_count(report)
    require(ours == theirs > 0, f"{ours} kernels, but torch.profiler has {theirs}")
    steps = [row["count"] for row in report["nvtx"] if row["name"] == "step"]
    require(steps == [STEPS], f"{steps} step ranges, not {STEPS}")
    return f"{ours} kernels, as in torch.profiler"


def jax_kernels(machine):
    machine.need_framework("jax")
    report, done = machine.profile("jax", machine.workload("jax"))
    if last_json(done.stdout)["backend"] == "cpu":
        raise Skipped("this JAX has no CUDA backend")
    require_complete(report)
    require(any(row["count"] >= STEPS for row in report["kernels"]), "no kernel ran in every step")
    return f"{kernel_count(report)} kernels"


def cupy_kernels(machine):
    machine.need_framework("cupy")
    report, _ = machine.profile("cupy", machine.workload("cupy"))
    require_complete(report)
    counts = [row["count"] for row in report["kernels"] if row["name"] == "double_values"]
    require(counts == [STEPS], f"{counts} launches of double_values, not {STEPS}")
    return f"{kernel_count(report)} kernels"


def measure(machine, name, command, section, *flags):
    report, _ = machine.profile(name, command, *flags, env=machine.runtime_env())
    warnings = " ".join(report["capture"]["warnings"])
    if not report[section] and NO_COUNTERS.search(warnings):
        raise Skipped(warnings)
    require(report[section], f"no counters: {warnings}")
    return report


def dram_bytes(machine):
    report = measure(machine, "counters-basic", [machine.program("probe"), "stream", 2],
                     "counters", "--counters", "basic", "--skip", "1", "--count", "1")
    launches = [row["launch"] for row in report["counters"]]
    require(launches == [2], f"launches {launches} were measured, not the second alone")
    require(kernel_count(report) == 2, f"{kernel_count(report)} kernels are in the trace, not 2")
    values = report["counters"][0]["values"]
    return next((name, value) for name, value in values.items() if DRAM_READ.match(name))


def counters_against_size(machine):
    return require_near(dram_bytes(machine)[1], STREAM_BYTES, 0.1, "DRAM bytes read")


def counters_against_ncu(machine):
    ncu = machine.need_tool("ncu")
    metric, ours = dram_bytes(machine)
    text = machine.run(ncu, "--csv", "--print-units", "base", "--metrics", metric, "--launch-skip",
                       1, machine.program("probe"), "stream", 2, env=machine.runtime_env()).stdout
    rows = list(csv.DictReader(line for line in text.splitlines() if line.startswith('"')))
    require(rows, "ncu measured nothing")
    return require_near(ours, float(rows[0]["Metric Value"].replace(",", "")), 0.1, metric)


def counters_in_graphs(machine):
    app = APPS["graphs"]
    report = measure(machine, "counters-graphs", app_command(machine, app), "counters",
                     "--counters", "speed-of-light", "--kernel", "left*", "--count", "2")
    measured = [row["kernel"] for row in report["counters"]]
    require(measured == ["left(float*)"] * 2, f"measured {measured}, not two left nodes")
    counts = {row["name"]: row["count"] for row in report["kernels"]}
    wrong = {name: counts.get(name) for name, count in app.graph_kernels.items()
             if counts.get(name) != count}
    require(not wrong, f"replay changed the counts of kernels: {wrong}")
    return "two graph nodes measured over several passes"


def counters_sampled(machine):
    report = measure(machine, "counters-sampled", [machine.program("probe"), "busy", 300],
                     "sampled_counters", "--sample-counters")
    busiest = max(row["max"] for row in report["sampled_counters"]
                  if row["metric"].startswith("sm__cycles_active"))
    require(50 < busiest < 101, f"a busy GPU's multiprocessors were at most {busiest}% active")
    return f"multiprocessors up to {busiest:.0f}% active"


def collectors_agree(machine):
    figures = {}
    for collector in ("cupti", "hooks"):
        report, _ = machine.profile(
            f"timed-{collector}", [machine.program("probe", shared=True), "timed", 9],
            "--collector", collector, env=machine.runtime_env())
        rates = {row["direction"]: row for row in report["bandwidth"]["per_direction"]}
        figures[collector] = {"kernel ns": report["kernels"][0]["median_ns"]}
        # The simulator copies on the host, inside the call, which events time and records do not.
        for direction in () if machine.simulated else (UP, DOWN):
            figures[collector][f"{direction} GB/s"] = rates[direction]["max_bandwidth_gbps"]
    return "hooks against CUPTI: " + "; ".join(
        require_near(figures["hooks"][what], cupti, 0.15, what)
        for what, cupti in figures["cupti"].items())


def bandwidth(machine):
    flags = ["--warmup", 0, "--iterations", 1] if machine.simulated else []
    text = machine.run(GPUPROF, "bandwidth", "--format", "json", *flags).stdout
    (machine.results / "reports/bandwidth.json").write_text(text, encoding="utf-8")
    device = json.loads(text)["devices"][0]
    best = {}
    for row in device["results"]:
        key = f"{row['direction']} {row['memory']}"
        best[key] = max(best.get(key, 0), row["effective_bandwidth_gbps"])
    require(len(best) >= 5 and min(best.values()) > 0, f"some rates are missing: {best}")
    return ", ".join(f"{key} {rate:.1f}" for key, rate in best.items()) + \
        f" GB/s; PCIe peak {device['pcie_peak_gbps']}"


def records_during_replay(machine):
    streams, done = machine.record("sessions", [BUNDLE / "gpu/gpu_sessions", "records"], keep=False)
    seen = {kernel.name for kernel in streams.kernels}
    require("before" in seen, "not even the kernel before the session has a record")
    return ", ".join(f"{stage}: {'yes' if stage in seen else 'no'}"
                     for stage in ("started", "stopped", "disabled")) + f"; {done.stdout.strip()}"


def first_call_seen(machine):
    streams, _ = machine.record("first-call", app_command(machine, APPS["reset"]), keep=False)
    sites = {call.site for call in streams.calls if call.name.startswith("cudaGetDeviceCount")}
    return ", ".join(f"{name}: {'yes' if site in sites else 'no'}"
                     for name, site in (("enter", recording.ENTER), ("exit", recording.EXIT)))


def sampling_with_replay(machine):
    return ", ".join(machine.run(BUNDLE / "gpu/gpu_sessions", "both",
                                 env=machine.runtime_env()).stdout.split())


def probe_cost(machine, *launcher, env=None, shared=False):
    command = [*launcher, machine.program("probe", shared), "cost", 5 if machine.quick else 100]
    return last_json(machine.run(*command, env={**machine.runtime_env(), **(env or {})}).stdout)


def callbacks_or_records(machine):
    streams, _ = machine.record("ids", app_command(machine, APPS["kernels"]), keep=False)
    ids = {call.correlation for call in streams.calls if "Launch" in call.name} - {0}
    matched = sum(kernel.correlation in ids for kernel in streams.kernels)
    callbacks = probe_cost(machine, env=machine.recorder_env(callbacks="launches"))
    records = probe_cost(machine, env=machine.recorder_env(callbacks="none", records="api"))
    return (f"{matched} of {len(streams.kernels)} kernels match a callback's id; a launch takes "
            f"{callbacks['launch_ns']} ns with callbacks, {records['launch_ns']} with API records")


def torch_profiler_inside(machine):
    machine.need_framework("torch")
    report, done = machine.profile("torch-profiler-inside",
                                   machine.workload("torch-train", "--torch-profiler"), check=False)
    theirs = last_json(done.stdout)["kernels"] if done.returncode == 0 else "nothing"
    capture = report["capture"]
    return (f"status {done.returncode}; torch.profiler has {theirs} and gpuprof "
            f"{kernel_count(report)} kernels; complete: {capture['complete']} "
            f"{capture['warnings']}")


def node_names_readable(machine):
    streams, _ = machine.record("nodes", app_command(machine, APPS["graphs"]), keep=False)
    if not streams.nodes:
        return "no: the driver's instantiation got no callback"
    errors = sorted({result for result, _ in streams.nodes} - {0})
    return f"no: errors {errors}" if errors else f"yes: {[name for _, name in streams.nodes]}"


def delivery_lag(machine):
    answers = []
    for kib in (64, 1024) if machine.quick else (32, 256, 1024, 8192):
        streams, _ = machine.record(
            "lag", [machine.program("probe"), "busy", 100 if machine.quick else 2000], keep=False,
            callbacks="none", buffer_bytes=kib * 1024)
        lags_ms = [(k.delivered_ns - k.end_ns) / 1e6 for k in streams.kernels if k.end_ns]
        require(lags_ms, "no kernel has a time")
        answers.append(f"{kib} KiB: median {statistics.median(lags_ms):.0f}, "
                       f"most {max(lags_ms):.0f} ms")
    return "; ".join(answers)


def launcher_of(machine, mode):
    """The words before a command, and its environment, for one way of profiling it."""
    if mode == "empty-subscriber":
        return [], machine.recorder_env(callbacks="launches", records="none")
    if mode == "nsys":
        return [machine.need_tool("nsys"), "profile", "-t", "cuda,nvtx", "-s", "none",
                "--cpuctxsw=none", "--cuda-graph-trace=node", "-f", "true", "-o", "cost"], {}
    if mode in ("cupti", "hooks"):
        return [GPUPROF, "run", "-f", "-o", "cost.pftrace", "--collector", mode, "--"], {}
    return [], {}


def cost(program, mode, bare, machine):
    """`bare` holds the figures without a profiler, once they have been measured."""
    launcher, env = launcher_of(machine, mode)
    if program == "cuda":
        figures = probe_cost(machine, *launcher, env=env, shared=True)
    else:
        machine.need_framework("torch")
        flags = ["--torch-profiler"] * (mode == "torch-profiler")
        figures = last_json(machine.run(*launcher, *machine.workload("cost", *flags),
                                        env=env).stdout)
    if mode in ("cupti", "hooks"):
        report = json.loads(machine.run(GPUPROF, "report", "--format=json", "cost.pftrace").stdout)
        require_complete(report)
        require(kernel_count(report), "nothing was recorded, so the times mean nothing")
    if mode == "bare":
        bare.update(figures)
    return ", ".join(f"{key[:-3]} {value_ns / 1000:.2f} us"
                     + (f" ({value_ns / bare[key] - 1:+.1%})" if bare and mode != "bare" else "")
                     for key, value_ns in figures.items())


def costs(program, *modes):
    bare = {}
    return [Check(f"cost/{program}/{mode}", partial(cost, program, mode, bare), True)
            for mode in ("bare", "empty-subscriber", *modes)]


CHECKS = [
    Check("setup/compile", Machine.compile_apps),
    Check("setup/doctor", doctor),
    *(Check(f"apps/{collector}/{name}", partial(expectations, name, collector))
      for collector in ("cupti", "hooks") for name, app in APPS.items()
      if collector in app.collectors),
    Check("apps/preload", bare_preload),
    Check("apps/selection", selection),
    *(Check(f"recordings/{name}", partial(raw_streams, name))
      for name, app in APPS.items() if app.program != "scenes_per_thread" or "graphs" in name),
    Check("counters/size", counters_against_size),
    Check("counters/graphs", counters_in_graphs),
    Check("counters/sampled", counters_sampled),
    Check("collectors/times", collectors_agree),
    Check("questions/kernel-records-during-replay", records_during_replay, True),
    Check("questions/first-call-seen", first_call_seen, True),
    Check("questions/sampling-with-replay", sampling_with_replay, True),
    Check("questions/callbacks-or-records", callbacks_or_records, True),
    Check("questions/node-names-in-callback", node_names_readable, True),
    Check("questions/delivery-lag", delivery_lag, True),
    *(Check(f"frameworks/{name}", partial(torch_counts, name))
      for name in ("torch-train", "torch-graph", "triton")),
    Check("frameworks/cupy", cupy_kernels),
    Check("frameworks/jax", jax_kernels),
    Check("questions/torch-profiler-inside", torch_profiler_inside, True),
    Check("bandwidth", bandwidth),
    *costs("cuda", "cupti", "hooks", "nsys"),
    *costs("torch", "cupti", "torch-profiler", "nsys"),
    Check("counters/ncu", counters_against_ncu),
    Check("frameworks/torch-compile", partial(torch_counts, "torch-compile")),
]
