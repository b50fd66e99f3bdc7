"""The machine under test: the bundle's programs, the tools found there, and the time left."""
import importlib.util
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import recording
from expectations import SKIPPED

BUNDLE = Path(__file__).resolve().parent
GPUPROF = BUNDLE / "bin/gpuprof"
PROGRAMS = {"scenes": ["scenes.cu"], "probe": ["probe.cu"],
            "scenes_per_thread": ["scenes.cu", "--default-stream", "per-thread"]}


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


class OutOfTime(Exception):
    pass


def find_tool(name):
    folders = [os.environ.get("PATH", ""), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin"]
    return shutil.which(name, path=os.pathsep.join(folders))


def last_json(text):
    """A program's own line of JSON, among what a tool around it printed."""
    lines = [line[line.index('{"'):] if '{"' in line else line
             for line in text.splitlines() if line.rstrip().endswith("}")]
    if not lines:
        raise Failed(f"no result in its output: {text[-200:]}")
    return json.loads(lines[-1])


class Machine:
    def __init__(self, results, scratch, options):
        self.results, self.scratch = results, scratch
        self.simulated, self.quick = options.simulate, options.quick
        self.deadline = time.monotonic() + options.seconds
        self.log = results / "logs/setup.txt"
        self.nvcc = find_tool("nvcc")
        toolkit = Path(self.nvcc or "/usr/local/cuda/bin/nvcc").resolve().parents[1]
        self.toolkit_libraries = [path for name in ("lib64", "lib", "extras/CUPTI/lib64")
                                  for path in toolkit.glob(name)]
        self.env = {name: value for name, value in os.environ.items()
                    if not name.startswith("GPUPROF_")}
        self.env["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        self.add_libraries(self.link_missing_libraries())
        if self.simulated:
            self.add_libraries(BUNDLE / "sim")
        self.cupti = options.cupti or self.find_wheel_cupti()
        for folder in ("logs", "traces", "recordings", "reports"):
            (results / folder).mkdir()

    def add_libraries(self, folder):
        self.env["LD_LIBRARY_PATH"] = self.library_path(folder)

    def library_path(self, *first):
        return os.pathsep.join(filter(None, [*map(str, first), self.env.get("LD_LIBRARY_PATH")]))

    def link_missing_libraries(self):
        """Only those that the machine lacks: the profiled programs inherit the library path."""
        folder = self.scratch / "lib"
        folder.mkdir()
        listing = subprocess.run(["ldd", GPUPROF], capture_output=True, text=True).stdout
        for library in (BUNDLE / "spare").iterdir():
            if f"{library.name} => not found" in listing:
                (folder / library.name).symlink_to(library)
        return folder

    def find_wheel_cupti(self):
        """For programs built here with a toolkit that has no CUPTI of its own."""
        if self.simulated or any(any(folder.glob("libcupti.so.*"))
                                 for folder in self.toolkit_libraries):
            return None
        return next((path for folder in sys.path
                     for path in Path(folder).glob("nvidia/*/lib/libcupti.so.1[23]")), None)

    def need_framework(self, *modules):
        if self.simulated:
            raise Skipped("frameworks do not run on the simulator")
        for module in modules:
            if not importlib.util.find_spec(module):
                raise Skipped(f"{module} is not installed")

    def need_tool(self, name):
        if self.simulated or not find_tool(name):
            raise Skipped(f"{name} needs a GPU" if self.simulated else f"{name} is not installed")
        return find_tool(name)

    def run(self, *command, env=None, seconds=60, check=True):
        """Runs a command, and logs it. If it takes too long, its whole process group is killed."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime()
        words = [str(word) for word in command]
        settings = {name: str(value) for name, value in (env or {}).items()}
        if self.cupti and sys.executable not in words:
            settings["GPUPROF_CUPTI"] = str(self.cupti)
        limit = left if self.simulated else min(seconds, left)
        with subprocess.Popen(words, env={**self.env, **settings}, cwd=self.scratch,
                              stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                              stderr=subprocess.PIPE, errors="replace",
                              start_new_session=True) as child:
            out, err, is_late = finish(child, limit)
        with open(self.log, "a", encoding="utf-8") as log:
            shown = shlex.join([*(f"{name}={value}" for name, value in settings.items()), *words])
            log.write(f"$ {shown}\n{out[-4000:]}{err[-8000:]}[status {child.returncode}]\n\n")
        last_line = (err.strip() or out.strip() or "no output").splitlines()[-1]
        if is_late:
            raise OutOfTime() if limit == left else Failed(f"no end after {seconds} s")
        if child.returncode == SKIPPED:
            raise Skipped(last_line if out or err else "it needs more than this machine has")
        if check and child.returncode:
            raise Failed(f"{Path(words[0]).name} ended with status {child.returncode}: {last_line}")
        return subprocess.CompletedProcess(words, child.returncode, out, err)

    def compile_apps(self):
        if self.simulated and self.quick:
            raise Skipped("the bundle's own builds are used")
        if not self.nvcc:
            raise Failed("nvcc was not found, so the bundle's builds, with a shared runtime, are "
                         "used: put nvcc on PATH, or set CUDA_HOME")
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda job: self.compile(*job),
                          [(name, runtime) for name in PROGRAMS
                           for runtime in ["shared"] + ["static"] * (not self.simulated)]))
        return self.run(self.nvcc, "--version").stdout.strip().splitlines()[-1]

    def compile(self, name, runtime):
        source, *flags = PROGRAMS[name]
        (self.scratch / runtime).mkdir(exist_ok=True)
        self.run(self.nvcc, "-cudart", runtime, *([] if self.simulated else ["-arch=native"]),
                 *(f"-L{folder}" for folder in self.toolkit_libraries), *flags,
                 "-o", self.scratch / runtime / name, BUNDLE / "sources" / source,
                 "-ldl", "-lpthread", seconds=90)

    def program(self, name, shared=False):
        """A command's first words: the program as built here, or else as bundled."""
        runtime = "shared" if shared or self.simulated else "static"
        built = self.scratch / runtime / name
        return built if built.exists() else BUNDLE / "apps" / name

    def runtime_env(self):
        """Lets a program find the toolkit's shared runtime."""
        return {} if self.simulated else {
            "LD_LIBRARY_PATH": self.library_path(*self.toolkit_libraries)}

    def workload(self, *words):
        return [sys.executable, BUNDLE / "workloads.py", *words]

    def profile(self, name, command, *flags, **options):
        """Runs a command under gpuprof and keeps the trace. Returns the report and the run."""
        trace = self.results / "traces" / f"{name}.pftrace"
        done = self.run(GPUPROF, "run", "-f", "-o", trace, *flags, "--", *command, **options)
        return self.report(name), done

    def report(self, name):
        text = self.run(GPUPROF, "report", "--format", "json",
                        self.results / "traces" / f"{name}.pftrace").stdout
        (self.results / "reports" / f"{name}.json").write_text(text, encoding="utf-8")
        return json.loads(text)

    def recorder_env(self, **settings):
        return {"CUDA_INJECTION64_PATH": BUNDLE / "gpu/libgpurecord.so",
                **{f"GPURECORD_{name.upper()}": value for name, value in settings.items()}}

    def record(self, name, command, keep=True, env=None, **settings):
        """Runs a command under the recorder. Returns the recording and the run."""
        path = (self.results / "recordings" if keep else self.scratch) / f"{name}.txt"
        done = self.run(*command, env={**self.runtime_env(), **(env or {}),
                                       **self.recorder_env(output=path, **settings)})
        return recording.read(path), done


def finish(child, seconds):
    """A child's output, and whether it had to be killed. gpuprof gets time to save its trace."""
    for ending in (signal.SIGTERM, signal.SIGKILL, None):
        try:
            return (*child.communicate(timeout=seconds), ending != signal.SIGTERM)
        except subprocess.TimeoutExpired:
            seconds = 3
            if ending:
                os.killpg(child.pid, ending)
    return "", "it left processes behind that hold its output open", True
