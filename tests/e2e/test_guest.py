"""The program's output and status are its own, whatever happens to the profiler."""
import contextlib
import os
import resource
import select
import signal
import stat
import subprocess
import unittest
import zlib

import harness
import scripted
from scripted import SCRIPT

# 300,000 ranges. The first are of 20 threads that each hold a chunk at once, so a small spool is
# full however fast the writer is.
CROWD = "thread pairs:1 " * 20 + "end " * 20 + "pairs:299980"


def limit_files(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def can_mount():
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/mnt"]
    return subprocess.run(probe, capture_output=True).returncode == 0


def unpacked(trace):
    """The bytes of a small trace, followed by every zlib stream in it."""
    streams = [trace]
    for start in range(len(trace)):
        with contextlib.suppress(zlib.error):
            streams.append(zlib.decompressobj().decompress(trace[start:]))
    return b"".join(streams)


class Guest(scripted.Case):
    def check(self, words, counts, **options):
        report, done = self.script(words + " say:done exit:3", status=3, **options)
        self.assertEqual((done.stdout, self.counts(report)), ("done\n", counts))
        self.assertTrue(report["capture"]["complete"])

    def test_closing_and_reusing_every_descriptor(self):
        self.check("pairs:1 close-all occupy:mine sleep:300 pairs:2", {"pair": 3})
        self.assertEqual((self.dir / "mine").read_bytes(), b"")

    def test_changing_directory(self):
        self.check("chdir:/ pairs:1 fork pairs:1 end", {"pair": 2})

    def test_unloading_a_library_that_used_nvtx(self):
        self.check(f"plugin:{harness.PROGRAMS}/libplugin.so pop pairs:1 pop pop",
                   {"from the plugin": 1, "pair": 1})

    def test_another_preload_stays(self):
        env = {"LD_PRELOAD": "libm.so.6"}
        self.check("pairs:1", {"pair": 1}, env=env)
        self.assertIn("libm.so", self.record("cat", "/proc/self/maps", env=env)[1].stdout)

    def test_an_unusable_tmpdir(self):
        env = {"TMPDIR": self.dir / "missing"}
        self.check("pairs:1", {"pair": 1}, env=env)
        trace, done = self.preload(SCRIPT, "pairs:1", env=env, name="bare.pftrace")
        self.assertIn("TMPDIR", done.stderr)
        self.assertIn("TMPDIR", " ".join(self.report(trace)["capture"]["warnings"]))

    def test_a_program_that_clears_tmpdir_is_not_called_complete(self):
        trace, _ = self.record("sh", "-c", f"'{SCRIPT}' pairs:1; rm -r '{self.tmp}'/gpuprof-*; "
                               f"'{SCRIPT}' pairs:2")
        capture = self.report(trace)["capture"]
        self.assertFalse(capture["complete"])
        self.assertIn("TMPDIR", " ".join(capture["warnings"]))

    def test_ten_thousand_short_threads_lose_nothing(self):
        self.check("repeat:10000 thread pairs:1 end end", {"pair": 10000})

    def test_an_unwritable_output_under_bare_preload(self):
        _, done = self.preload(SCRIPT, "pairs:1", "say:done", name="no/out.pftrace")
        self.assertEqual(done.stdout, "done\n")
        self.assertRegex(done.stderr, r"\Agpuprof: cannot write .*unprofiled\n\Z")
        self.assert_nothing_left()

    def test_a_closed_stderr_pipe_raises_no_signal(self):
        child = self.start("hear pairs:1", bare={})
        child.stderr.close()
        self.go_on(child)
        self.assertEqual(child.wait(), 0)

    def test_a_full_spool_loses_whole_ranges_and_counts_them(self):
        report, _ = self.script(f"push:outer {CROWD} pop", flags=["--spool-size", "1M"])
        capture, counts = report["capture"], self.counts(report)
        self.assertGreater(capture["lost_events"], 0)
        self.assertEqual(counts["pair"] + capture["lost_events"], 300000)
        self.assertFalse(capture["complete"])
        every, unfinished = self.slices()
        self.assertEqual((every["pair"], unfinished), (counts["pair"], {}))

    def test_a_file_size_limit_too_small_for_a_spool(self):
        trace, done = self.preload(SCRIPT, "unique:50000", "say:done",
                                   preexec_fn=limit_files(20000))
        self.assertEqual(done.stdout, "done\n")
        self.assertIn("File too large", done.stderr)
        self.assertFalse(self.report(trace)["capture"]["complete"])

    def test_what_a_file_size_limit_kept_out_is_recovered_or_counted(self):
        child = self.start("mark:a say:up repeat:100 hear unique:3000 end say:done", bare={},
                           preexec_fn=limit_files(1200000))
        self.expect(child, "up")
        trace = self.dir / "out.pftrace"

        def warned():
            return select.select([child.stderr], [], [], 0)[0]
        while not warned():  # at the writer's pace, so that the file fills before the spool does
            size = trace.stat().st_size
            self.go_on(child)
            self.wait_until(lambda: trace.stat().st_size != size or warned(), "the trace grows")
        out, err = child.communicate()
        self.assertEqual((out, child.returncode), ("done\n", 0))
        self.assertIn("gpuprof recover", err)
        self.gpuprof("recover", trace)
        kept = int(self.gpuprof("query", "--format", "csv", trace,
                                "select count(*) from ranges").stdout.split()[-1])
        self.assertEqual(kept + self.report(trace)["capture"]["lost_events"], 300000)

    @unittest.skipUnless(can_mount(), "cannot mount a small file system here")
    def test_a_disk_that_fills_under_the_spool(self):
        trace = self.dir / "out.pftrace"
        done = self.call("unshare", "-rm", "sh", "-c", f"""
            mount -t tmpfs -o size=1m none "$TMPDIR" &&
            '{harness.GPUPROF}' run -o '{trace}' '{SCRIPT}' {CROWD} say:done""")
        report = self.report(trace)
        self.assertEqual(done.stdout, "done\n")
        self.assertGreater(report["capture"]["lost_events"], 0)
        self.assertEqual(self.counts(report)["pair"] + report["capture"]["lost_events"], 300000)

    @unittest.skipUnless(can_mount(), "cannot mount a small file system here")
    def test_a_disk_that_fills_under_the_trace(self):
        done = self.call("unshare", "-rm", "sh", "-c", f"""mkdir small
            mount -t tmpfs -o size=64k none small &&
            '{harness.GPUPROF}' run -o small/out.pftrace '{SCRIPT}' unique:50000 say:done exit:3
            echo $?; mount -o remount,size=16m small &&
            '{harness.GPUPROF}' recover small/out.pftrace && cp small/out.pftrace .""")
        self.assertEqual(done.stdout, "done\n3\n")
        self.assertIn("No space left", done.stderr)
        self.assertEqual(sum(name.startswith("unique") for name in self.slices()[0]), 50000)

    def test_a_program_built_with_address_sanitizer(self):
        if harness.SANITIZERS:
            self.skipTest("the library is itself built with a sanitizer")
        (self.dir / "main.c").write_text(
            "#include <dlfcn.h>\nint main(int c, char **v) { return !dlopen(v[c - 1], RTLD_NOW); }")
        self.call("gcc", "-fsanitize=address", "main.c")
        for way in (self.preload, self.record):
            trace, _ = way("./a.out", harness.PROGRAMS / "libplugin.so")
            self.assertEqual(self.counts(self.report(trace)), {"from the plugin": 1})

    def test_a_fork_under_address_sanitizer_inherits_no_lock_from_our_threads(self):
        runtime = self.asan_runtime()
        words = "repeat:40 fork mark:starts-our-threads fork push:child pop end end end".split()
        trace, done = self.record(SCRIPT, *words, env={
            "LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0"})
        report = self.report(trace)
        self.assertEqual((self.counts(report), done.stdout), ({"child": 40}, ""))
        self.assertTrue(report["capture"]["complete"])

    def test_temporary_files_are_private_and_the_environment_stays_out(self):
        child = self.start("mark:a pid hear", env={"API_TOKEN": "s3cret", "CUDA_KEY": "s3cret",
                                                   "RANK": "5"})
        pid = int(child.stdout.readline())
        files = list(self.tmp.rglob("*"))
        self.assertEqual(len(files), 3)
        for path in files:
            self.assertEqual(stat.S_IMODE(path.stat().st_mode) & 0o077, 0, path)
        os.kill(pid, signal.SIGKILL)
        child.wait()
        contents = unpacked((self.dir / "out.pftrace").read_bytes())
        self.assertNotIn(b"s3cret", contents)
        self.assertIn(b"RANK=5", contents)


if __name__ == "__main__":
    harness.main()
