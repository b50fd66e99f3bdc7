"""The hooks in front of NVIDIA's own runtimes, with no simulator, and with no GPU to be seen."""
import collections
import pathlib
import re
import sys
import unittest

import harness

SOURCES = pathlib.Path(__file__).parent / "hooks"
NO_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}
PLUGIN_CALLS = collections.Counter(
    cudaMalloc=1, cudaGetDeviceCount=1, cudaMemcpy=2, cudaMemsetAsync=1, cudaLaunchKernel=1,
    cudaLaunchKernelExC=1, cudaMemcpy3D=1, cudaGraphLaunch=1, cudaDeviceSynchronize=1, cudaFree=1)
RUN_PLUGINS = """import ctypes, os, sys
for path in sys.argv[1:]:
    ctypes.CDLL(path, os.RTLD_LOCAL).plugin_run()"""


def configured(name):
    cache = (harness.BUILD / "CMakeCache.txt").read_text()
    return pathlib.Path(re.search(f"^{name}:PATH=(.*)", cache, re.M)[1])


def runtime(major):
    found = [*configured("CUDA_LIBRARY_DIR").glob(f"libcudart.so.{major}"),
             *harness.ROOT.glob(f".cache/cudart-{major}/targets/*/lib/libcudart.so.{major}")]
    if not found:
        raise unittest.SkipTest(f"no libcudart.so.{major}: see scripts/setup")
    return found[0]


@harness.needs_cuda
class RealRuntime(harness.Case):
    def library(self, name, source, *options):
        self.call("cc", "-shared", "-fPIC", "-o", name, SOURCES / source, *options)
        return self.dir / name

    def plugin(self, major, *options):
        real = runtime(major)
        return self.library(f"plugin{major}.so", "plugin.c", f"-I{configured('CUDA_HEADERS')}",
                            real, f"-Wl,-rpath,{real.parent}", *options)

    def exported(self, library):
        lines = self.call("nm", "-D", "--defined-only", library).stdout.splitlines()
        return {line.split()[-1] for line in lines}

    def assert_traced_unchanged(self, command, times, profile):
        bare = self.call(*command, env=NO_GPU).stdout
        trace, done = profile(*command, env=NO_GPU)
        self.assertEqual(done.stdout, bare)
        self.assertIn("CUDA could not start", done.stderr)
        report = self.report(trace)
        self.assertEqual({row["name"]: (row["count"], row["errors"]) for row in report["api"]},
                         {name: (n * times, n * times) for name, n in PLUGIN_CALLS.items()})
        self.assertTrue(any("CUDA could not start" in w for w in report["capture"]["warnings"]))
        return trace, bare

    def test_a_python_plugin_sees_the_same_and_the_trace_has_the_real_error(self):
        command = [sys.executable, "-c", RUN_PLUGINS, self.plugin(13)]
        trace, bare = self.assert_traced_unchanged(command, 1, self.record)
        error = re.search(r"first (\w+)", bare)[1]
        self.assertNotEqual(error, "cudaSuccess")
        [found] = self.sql(trace, f"""select count(*) from slice join args using (arg_set_id)
                                      where name = 'cudaMalloc' and string_value = '{error}'""")
        self.assertEqual(found, [(1,)])

    def test_runtimes_12_and_13_in_one_process(self):
        command = [sys.executable, "-c", RUN_PLUGINS, self.plugin(12), self.plugin(13)]
        _, bare = self.assert_traced_unchanged(command, 2, self.preload)
        self.assertEqual(re.findall(r"CUDA \d+", bare), ["CUDA 12", "CUDA 13"])

    def test_calls_from_a_constructor_that_runs_before_ours(self):
        early = self.plugin(13, SOURCES / "early.c")
        self.call("cc", "-x", "c", "-", "-x", "none", "-Wl,--no-as-needed", early, "-o", "program",
                  input="int main(void) { return 0; }")
        for profile in self.preload, self.record:
            self.assert_traced_unchanged(["./program"], 1, profile)

    def runtime_copy(self, number):
        """As a wheel brings it: renamed, with the symbol version of the original."""
        (self.dir / "copy.map").write_text("libcudart.so.12 { global: cuda*; };")
        name = f"libcudart-{number}.so.12"
        copy = self.library(name, "runtime_copy.c", f"-DCOPY={number}",
                            f"-Wl,-soname,{name},--version-script=copy.map")
        return self.library(f"caller{number}.so", "runtime_copy.c", "-DCALLER", copy,
                            f"-Wl,-rpath,{self.dir}")

    def test_each_caller_keeps_its_own_copy_of_the_runtime(self):
        code = """import ctypes, sys
callers = [ctypes.CDLL(path) for path in sys.argv[1:]]
print([caller.which_copy() for caller in callers * 2])"""
        command = [sys.executable, "-c", code, self.runtime_copy(71), self.runtime_copy(72)]
        for collector in "hooks", "cupti":
            _, done = self.record(*command, flags=["--collector", collector])
            self.assertEqual(done.stdout, "[71, 72, 71, 72]\n")

    def test_another_preloaded_wrapper_still_gets_the_call(self):
        wrapper = self.library("wrapper.so", "runtime_copy.c", "-DWRAPPER")
        self.call("cc", "-x", "c", "-", "-x", "none", self.runtime_copy(71), "-o", "program",
                  input="int which_copy(void); int main(void) { return which_copy() != 1071; }")
        self.preload("./program", env={"LD_PRELOAD": f"{harness.INJECT}:{wrapper}"})

    def test_dlsym_does_not_find_a_hook(self):
        code = "import ctypes; print(hasattr(ctypes.CDLL(None), 'cudaMalloc'))"
        self.assertEqual(self.preload(sys.executable, "-c", code)[1].stdout, "False\n")

    def test_the_table_covers_each_runtime(self):
        wanted = re.compile(r"(__)?cuda(Memcpy|Memset|Malloc|Free|HostAlloc|GraphLaunch"
                            r"|Launch(?!.*MultiDevice)|.*Synchronize)")
        ours = self.exported(harness.INJECT)
        for major in 13, 12:
            version = f"@libcudart.so.{major}"
            real = {name.replace("@@", "@") for name in self.exported(runtime(major))}
            hooked = {name for name in ours if name.endswith(version)}
            self.assertEqual(hooked - real, set())
            self.assertEqual({name for name in real if wanted.match(name)} - hooked, set())
            twins = {name for name in real if re.sub("_pt(ds|sz)@", "@", name) in hooked}
            self.assertEqual(twins - hooked, set())


if __name__ == "__main__":
    harness.main()
