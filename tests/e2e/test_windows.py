"""Capture windows and limits."""
import os
import shutil
import signal
import unittest

import harness
import scripted
from scripted import CUDA_SCRIPT, SCRIPT


class Windows(scripted.Case):
    def test_an_nvtx_window_repeats_and_keeps_what_encloses_it(self):
        step = "launch:out push:step launch:in pairs:1 pop pairs:10 "
        report, _ = self.script("malloc:99999 free push:main start:job malloc:4096 " + step * 2
                                + "sync stop pop",
                                CUDA_SCRIPT, flags=["--capture", "nvtx:step"])
        self.assertEqual(self.counts(report), {"main": 1, "job": 1, "step": 2, "pair": 2})
        self.assertEqual(self.counts(report, "kernels"), {"in": 2})
        self.assertEqual(report["memory"]["peak_bytes"], 4096)
        self.assertTrue(report["capture"]["complete"])
        self.assertEqual(self.slices()[1], {})

    def test_a_profiler_api_window_repeats(self):
        step = "launch:out profiler-start launch:in profiler-stop "
        report, _ = self.script(step * 3 + "sync", CUDA_SCRIPT, flags=["--capture", "profiler-api"])
        self.assertEqual(self.counts(report, "kernels"), {"in": 3})

    def beside_a_sleeping_thread(self, words, flags):
        # The main thread makes the first call: to ThreadSanitizer, NVTX's own start-up is a race.
        child = self.start("mark:first background push:asleep say:pushed sleep:100000 end hear "
                           + words, flags=flags)
        self.expect(child, "pushed")
        _, errors = child.communicate("\n")
        self.assertEqual(child.returncode, 0, errors)

    def test_a_thread_that_sleeps_through_a_window_still_shows_its_range(self):
        self.beside_a_sleeping_thread("push:go pop", ["--capture", "nvtx:go"])
        self.assertEqual(self.counts(self.report("out.pftrace")), {"asleep": 1, "go": 1})

    def test_frequent_windows_beside_a_sleeping_thread_do_not_fill_the_spool(self):
        self.beside_a_sleeping_thread("pairs:2000",
                                      ["--capture", "nvtx:pair", "--spool-size", "4M"])
        self.assertEqual(self.counts(self.report("out.pftrace")), {"asleep": 2000, "pair": 2000})

    def test_delay_and_duration_bound_the_recording_and_the_program_goes_on(self):
        report, done = self.script("repeat:150 push:tick sleep:10 pop end say:done",
                                   flags=["--delay", "500ms", "--duration", "500ms"])
        self.assertEqual(done.stdout, "done\n")
        self.assertIn(self.counts(report)["tick"], range(1, 100))

    def test_a_window_that_never_opened_is_reported(self):
        for flags in (["--capture", "nvtx:never"], ["--delay", "1h"], ["--capture", "manual"]):
            _, done = self.record(SCRIPT, "pairs:3", flags=[*flags, "--strict"], status=1)
            self.assertIn("window", done.stderr)

    def test_max_size_stops_cleanly_and_counts_what_it_left_out(self):
        report, done = self.script("push:open unique:50000 say:done", flags=["--max-size", "64K"])
        self.assertEqual(done.stdout, "done\n")
        self.assertIn((self.dir / "out.pftrace").stat().st_size, range(48 << 10, 64 << 10))
        self.assertFalse(report["capture"]["complete"])
        self.assertIn("--max-size", " ".join(report["capture"]["warnings"]))
        self.assertGreater(len(self.slices()[0]), 1000)

    def test_max_size_holds_for_many_processes_at_once(self):
        busy = "orphan repeat:20 unique:2000 sleep:5 end end "
        self.record("sh", "-c", f"'{SCRIPT}' {busy * 12} | cat; '{SCRIPT}' "
                    + "fork pairs:1 end " * 20, flags=["--max-size", "256K"])
        self.assertIn((self.dir / "out.pftrace").stat().st_size, range(192 << 10, 256 << 10))
        self.assertFalse(self.report("out.pftrace")["capture"]["complete"])
        self.assertGreater(len(self.slices()[0]), 500)

    def test_max_size_holds_for_what_is_recovered_after_a_kill(self):
        words = "unique:50000 raise:9".split()
        trace, _ = self.record(SCRIPT, *words, flags=["--max-size", "64K"], status=-9)
        bare, _ = self.preload(SCRIPT, *words, env={"GPUPROF_MAX_SIZE": "64K"}, status=-9,
                               name="bare.pftrace")
        self.gpuprof("recover", bare)
        for path in (trace, bare):
            self.assertLessEqual(path.stat().st_size, 64 << 10)
            self.assertIn("--max-size", " ".join(self.report(path)["capture"]["warnings"]))

    def test_a_max_size_with_no_room_for_a_process_says_so(self):
        _, done = self.record(SCRIPT, "pairs:1", flags=["--max-size", "1K"])
        self.assertRegex(done.stderr, "(?s)--max-size leaves no room.*no process could be recorded")

    def test_a_kill_in_a_window_keeps_the_window_and_what_encloses_it(self):
        report, _ = self.script("push:main pairs:9 push:step pairs:2 raise:9", status=-9,
                                flags=["--capture", "nvtx:step"])
        self.assertEqual(self.counts(report), {"main": 1, "step": 1, "pair": 2})


class Manual(scripted.Case):
    SERVER = ("push:serve malloc:4096 launch:idle sync say:up hear "
              "launch:first sync say:1 hear launch:between sync say:2 hear "
              "launch:second sync fork pairs:1 end say:3 hear pop")

    def serve(self, **options):
        child = self.start(self.SERVER, program=CUDA_SCRIPT, **options)
        self.expect(child, "up")
        self.assertIn("not recording", self.gpuprof("stop", child.pid, status=2).stderr)
        self.gpuprof("start", child.pid)
        self.assertIn("already", self.gpuprof("start", child.pid, status=2).stderr)
        self.go_on(child, "1")
        self.gpuprof("stop", child.pid)
        self.check("out.pftrace", "first")
        self.go_on(child, "2")
        return child

    def check(self, trace, kernel, processes=1):
        report = self.report(trace)
        self.assertEqual(self.counts(report, "kernels"), {kernel: 1})
        self.assertEqual(report["capture"]["processes"], processes)
        self.assertEqual(self.counts(report)["serve"], processes)  # a fork inherits the open range
        self.assertEqual(report["memory"]["peak_bytes"], 4096)
        self.assertTrue(report["capture"]["complete"])
        self.assertEqual(self.slices(trace)[0][kernel], 1)

    def test_each_window_gives_a_finished_file_while_the_server_runs(self):
        child = self.serve(flags=["--capture", "manual"])
        self.gpuprof("start", child.pid)
        self.go_on(child, "3")
        child.communicate("\n")
        self.assertEqual(child.returncode, 0)
        self.check("out.2.pftrace", "second", processes=2)
        self.assert_nothing_left("out.pftrace", "out.2.pftrace")

    def test_under_bare_preload_and_for_a_duration(self):
        child = self.serve(bare={"GPUPROF_CAPTURE": "manual"})
        self.gpuprof("start", child.pid, "--duration", "50ms")
        report = self.report("out.2.pftrace")
        self.assertEqual((self.counts(report), report["capture"]["complete"]), ({"serve": 1}, True))

    def test_a_call_that_outlasts_a_window_spoils_nothing_in_the_next(self):
        child = self.start("sync say:up hear say:waiting host-wait:go say:back hear pairs:3",
                           program=CUDA_SCRIPT, flags=["--capture", "manual"])
        self.expect(child, "up")
        self.gpuprof("start", child.pid)
        self.go_on(child, "waiting")

        def calls():
            self.gpuprof("snapshot", child.pid, "-fo", "now.pftrace")
            return self.counts(self.report("now.pftrace"), "api")
        self.wait_until(lambda: "cudaLaunchHostFunc" in calls(), "the program waits")
        self.gpuprof("stop", child.pid)
        self.assertEqual(self.slices()[1], {"cudaLaunchHostFunc": 1})
        (self.dir / "go").touch()
        self.expect(child, "back")
        self.gpuprof("start", child.pid)
        child.communicate("\n")
        report = self.report("out.2.pftrace")
        self.assertEqual((self.counts(report), report["capture"]["complete"]), ({"pair": 3}, True))

    def test_the_programs_pid_will_do_before_it_has_used_cuda(self):
        child = self.start("pid hear pairs:2", flags=["--capture", "manual"])
        self.gpuprof("start", child.stdout.readline().strip())
        child.communicate("\n")
        self.assertEqual(self.counts(self.report("out.pftrace")), {"pair": 2})

    def test_a_kill_ends_a_timed_window_at_once_and_its_file_is_finished(self):
        for options in ({"bare": {"GPUPROF_CAPTURE": "manual"}},
                        {"flags": ["--capture", "manual"]}):
            child = self.start("mark:a say:up hear pairs:2 raise:9", **options)
            self.expect(child, "up")
            window = self.spawn(harness.GPUPROF, "start", child.pid, "--duration", "1h")
            self.assertIn("recording", window.stderr.readline())
            child.communicate("\n")
            self.assertEqual(window.wait(harness.TIMEOUT_S), 0)
            self.assertEqual(self.counts(self.report("out.pftrace")), {"pair": 2})
            self.assert_nothing_left("out.pftrace")

    def test_strict_judges_the_windows_that_were_closed(self):
        for words, status in (("pairs:1", 0), ("fork pairs:1 raise:9 end", 1)):
            child = self.start(f"say:up hear {words} say:done hear",
                               flags=["--capture", "manual", "--strict"])
            self.expect(child, "up")
            self.gpuprof("start", child.pid)
            self.go_on(child)
            self.wait_until(lambda: child.stdout.readline() == "done\n", "the work is done")
            self.gpuprof("stop", child.pid)
            child.communicate("\n")
            self.assertEqual(child.returncode, status)

    def test_a_file_in_the_way_of_a_window_gets_a_cure_that_works(self):
        child = self.spawn(harness.GPUPROF, "run", "--capture", "manual", "-o", "out.pftrace",
                           SCRIPT, "say:up", "hear")
        self.expect(child, "up")
        (self.dir / "out.pftrace").write_text("precious")
        self.assertIn("move it", self.gpuprof("start", child.pid, status=2).stderr)
        (self.dir / "out.pftrace").rename(self.dir / "old")
        self.gpuprof("start", child.pid)
        child.communicate("\n")

    def test_a_process_that_cannot_join_a_window_makes_it_incomplete(self):
        child = self.start("mark:a fork mark:b say:up hear end", flags=["--capture", "manual"])
        self.expect(child, "up")
        (self.dir / "out.pftrace.parts").touch()
        self.assertIn("1 of 2", self.gpuprof("start", child.pid).stderr)
        child.communicate("\n")
        self.assertFalse(self.report("out.pftrace")["capture"]["complete"])

    def test_a_stopped_process_can_be_saved(self):
        child = self.start("pairs:3 push:hung say:ready hear", bare={})
        self.expect(child, "ready")
        child.send_signal(signal.SIGSTOP)
        self.gpuprof("snapshot", child.pid, "-o", "now.pftrace")
        every, unfinished = self.slices("now.pftrace")
        self.assertEqual((every["pair"], unfinished), (3, {"hung": 1}))

    @unittest.skipUnless(os.geteuid() == 0, "only root can act as another user")
    def test_another_user_cannot_start_a_capture(self):
        child = self.start("mark:a say:up hear", flags=["--capture", "manual"])
        self.expect(child, "up")
        self.dir.parent.chmod(0o755)
        shutil.copy(harness.GPUPROF, self.dir)
        done = self.call("./gpuprof", "start", child.pid, user=65534, status=2)
        self.assertIn("another user", done.stderr)
        [table] = self.tmp.glob("*/gpuprof.table")
        os.chown(table, 65534, -1)
        self.assertIn("another user", self.gpuprof("start", child.pid, status=2).stderr)
        child.communicate("\n")


if __name__ == "__main__":
    harness.main()
