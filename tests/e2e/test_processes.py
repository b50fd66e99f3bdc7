"""Trees of processes, and clusters."""
import os
import shutil
import signal
import sys
import unittest

import harness
import scripted
from scripted import CUDA_SCRIPT, SCRIPT

WORKERS = f"""
import ctypes, multiprocessing, sys
def work():
    ctypes.CDLL("{harness.PROGRAMS}/libplugin.so")
if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        worker = multiprocessing.get_context(method).Process(target=work)
        worker.start()
        worker.join()
        print(worker.exitcode)
"""


class Trees(scripted.Case):
    def test_a_tree_gives_one_file(self):
        report, done = self.script("push:root fork pairs:2 pop fork pairs:3 end end "
                                   "fork exec pairs:5 end pop")
        self.assertEqual((report["capture"]["processes"], done.stdout), (4, ""))
        self.assertTrue(report["capture"]["complete"])
        [rows] = self.sql("out.pftrace", """select count(*) from slice s join thread_track t
            on s.track_id = t.id join thread using (utid) group by upid order by 1""")
        self.assertEqual(rows, [(1,), (2,), (3,), (5,)])
        self.assert_nothing_left("out.pftrace")

    def test_pythons_three_kinds_of_worker(self):
        (self.dir / "workers.py").write_text(WORKERS)
        trace, done = self.record(sys.executable, "workers.py")
        report = self.report(trace)
        self.assertEqual(done.stdout, "0\n0\n0\n")
        self.assertEqual(self.counts(report), {"from the plugin": 3})
        self.assertTrue(report["capture"]["complete"])

    def test_forking_while_other_threads_record(self):
        if "asan" in harness.SANITIZERS:
            self.skipTest("ASan's allocator can hang a child forked while the program allocates")
        busy = "background repeat:300 pairs:50 start:s stop sleep:1 end end "
        # One thread makes the first call: to ThreadSanitizer, NVTX's own start-up is a race.
        report, done = self.script("mark:first " + busy * 2
                                   + "repeat:30 fork push:child start:c stop pop end end")
        self.assertEqual((self.counts(report)["child"], done.stdout), (30, ""))
        self.assertTrue(report["capture"]["complete"])

    def test_a_forked_child_may_be_first_to_use_cuda(self):
        report, _ = self.script("mark:a fork launch:child sync end launch:parent sync", CUDA_SCRIPT)
        self.assertEqual(self.counts(report, "kernels"), {"child": 1, "parent": 1})

    def test_a_child_forked_after_cuda_started_records_only_nvtx(self):
        report, done = self.script("launch:parent fork pairs:2 malloc:8 exit:0 end sync",
                                   CUDA_SCRIPT)
        self.assertEqual((self.counts(report), done.stdout), ({"pair": 2}, ""))
        self.assertEqual(self.counts(report, "kernels"), {"parent": 1})
        self.assertNotIn("cudaMalloc", self.counts(report, "api"))
        self.assertTrue(report["capture"]["complete"])

    def test_a_gpu_is_the_same_whatever_a_process_calls_it(self):
        line = "; ".join(f"CUDA_VISIBLE_DEVICES={visible} '{CUDA_SCRIPT}' launch:k{i} sync"
                         for i, visible in enumerate(("1", "0,1", "1,0")))
        trace, _ = self.record("sh", "-c", line, sim=True, env={"GPUSIM_DEVICES": 2})
        self.assertEqual([device["index"] for device in self.report(trace)["devices"]], [0, 1])
        [rows] = self.sql(trace, """select s.name, extract_arg(t.dimension_arg_set_id, 'gpu')
            from gpu_slice s join track t on s.track_id = t.id where s.name glob 'k?' order by 1""")
        self.assertEqual(rows, [("k0", 1), ("k1", 0), ("k2", 1)])

    def test_a_child_that_outlives_the_program_is_reported_and_left_running(self):
        child = self.start("orphan pairs:4 say:recorded hear pairs:9 say:alive end "
                           "repeat:1 sleep:500 end")
        self.expect(child, "recorded")
        self.assertEqual(child.wait(), 0)
        self.go_on(child, "alive")
        self.assertIn("outlives the program", child.communicate()[1])
        report = self.report("out.pftrace")
        self.assertEqual((self.counts(report), report["capture"]["complete"]), ({"pair": 4}, False))
        self.assert_nothing_left("out.pftrace")

    def test_a_stopped_child_is_saved_as_it_stands_and_cannot_spoil_the_file(self):
        child = self.start("orphan pairs:4 pid sleep:100000 end hear")
        orphan = int(child.stdout.readline())
        threads = len(os.listdir(f"/proc/{orphan}/task"))
        os.kill(orphan, signal.SIGSTOP)
        child.terminate()
        self.assertEqual(child.wait(), -signal.SIGTERM)
        finished = (self.dir / "out.pftrace").read_bytes()
        os.kill(orphan, signal.SIGCONT)
        self.wait_until(lambda: len(os.listdir(f"/proc/{orphan}/task")) <= threads - 2,
                        "its recording ends")
        self.assertEqual((self.dir / "out.pftrace").read_bytes(), finished)
        report = self.report("out.pftrace")
        self.assertEqual((self.counts(report), report["capture"]["complete"]), ({"pair": 4}, False))
        self.assert_nothing_left("out.pftrace")

    def test_under_bare_preload_no_process_replaces_anothers_file(self):
        (self.dir / "out.pftrace").write_text("an earlier run")
        words = "fork pairs:1 end fork chdir:/ pairs:2 end pairs:4 exec pairs:8".split()
        self.preload(SCRIPT, *words, env={"GPUPROF_FORCE": "1"})
        traces = list(self.dir.iterdir())
        self.gpuprof("recover", *traces)
        self.assertCountEqual([self.counts(self.report(t))["pair"] for t in traces], [1, 2, 4, 8])

    def test_a_process_that_uses_nothing_gets_no_thread_and_no_file(self):
        _, done = self.preload("ls", "/proc/self/task")
        self.assertEqual((len(done.stdout.split()), done.stderr), (1, ""))
        self.assert_nothing_left()


class Clusters(scripted.Case):
    @unittest.skipUnless(shutil.which("mpirun"), "Open MPI is not installed")
    def test_ranks_under_mpirun_are_reported_side_by_side(self):
        as_root = ["--allow-run-as-root"] * (os.geteuid() == 0)
        self.call("mpirun", *as_root, "--oversubscribe", "--mca", "oob_tcp_if_include", "lo",
                  "-n", 3, harness.GPUPROF, "run", "-q", "-o",
                  "job-%h-%q{OMPI_COMM_WORLD_RANK}.pftrace", CUDA_SCRIPT, "launch:k", "sync",
                  sim=True)
        self.assertEqual([rank["rank"] for rank in self.report(self.dir)["ranks"]], [0, 1, 2])
        self.gpuprof("merge", "-o", self.tmp / "all.pftrace", self.dir)
        self.assertEqual(self.slices(self.tmp / "all.pftrace")[0]["k"], 3)

    def test_256_rank_files(self):
        self.call("sh", "-c", f"""for rank in $(seq 0 255); do RANK=$rank '{harness.GPUPROF}' run \
            -q -o 'job-%q{{RANK}}.pftrace' '{SCRIPT}' pairs:2 || exit; done""")
        report = self.report(self.dir)
        self.assertEqual([rank["rank"] for rank in report["ranks"]], list(range(256)))
        self.assertEqual(self.counts(report), {"pair": 512})
        self.assertTrue(report["capture"]["complete"])


if __name__ == "__main__":
    harness.main()
