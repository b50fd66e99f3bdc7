"""What Perfetto makes of our traces, and the commands merge and convert."""
import json
import os
import pty
import threading
import time

import harness

SLICES = """select s.name, ts, dur, depth, coalesce(t.name, thread.name), tid
    from slice s join track t on t.id = s.track_id
    left join thread_track tt on tt.id = t.id left join thread using (utid)
    where ts < 3000 order by ts"""
ARROWS = """select count(*), sum(work.ts - call.ts = 20) from flow
    join slice call on call.id = slice_out join gpu_slice work on work.id = slice_in"""
MEMORY = """select pid, extract_arg(dimension_arg_set_id, 'gpu'), ts, value from counter
    join counter_track t on t.id = track_id
    join process on upid = extract_arg(dimension_arg_set_id, 'upid')
    where t.name = 'GPU Memory' order by ts"""
KERNEL = "void scale<float>(float*, int)"


def args_of(condition):
    return f"""select key, coalesce(int_value, real_value, string_value) from args
        where arg_set_id = (select arg_set_id from slice where {condition})"""


def kineto(*events):
    return json.dumps({"schemaVersion": 1, "traceEvents": list(events)})


class Scenes(harness.Case):
    """tests/read/test_scenes.c says what each trace holds."""

    def setUp(self):
        super().setUp()
        self.call(harness.BUILD / "tests/read_scenes", env={"SCENES_DIR": self.dir})

    def assert_holds(self, rows, expected):
        self.assertEqual({key: dict(rows).get(key) for key in expected}, expected)

    def check_joined(self, trace):
        (slices, arrows, gpus, processes, streams, values, memory, config, kernel, varied, copy,
         failed, step) = self.sql(
            trace, SLICES, ARROWS,
            "select gpu, name, architecture from gpu order by gpu",
            "select pid, name from process where pid order by pid",
            """select t.name, extract_arg(t.dimension_arg_set_id, 'gpu'), pid, count(*)
               from gpu_slice s join process using (upid)
               join track t on t.id = s.track_id where s.name glob 'void*' group by t.id
               order by pid""",
            """select t.name, ts, value from counter c join counter_track t on t.id = track_id
               where c.id in (select max(id) from counter group by track_id, ts)
               and unit = 'GB/s' order by 1, 2""", MEMORY,
            "select str_value from metadata where name = 'trace_config_pbtxt'",
            args_of("ts = 1120"), args_of("ts = 6920 and name glob 'void*' and depth = 0 and "
                                          "extract_arg(arg_set_id, 'process_id') = 100"),
            args_of("ts = 2000"), args_of("ts = 1200"), args_of("ts = 1000"))
        self.assertEqual(slices, [
            ("never ends", 500, -1, 0, "worker", 101),
            ("step", 1000, 400, 0, None, 100),
            ("io", 1010, 490, 0, "loader", 100),
            ("request", 1020, 580, 0, "NVTX ranges", None),
            ("cudaLaunchKernel", 1100, 10, 1, None, 100),
            ("Lazy loading", 1105, 10, 0, "Overhead", 100),
            (KERNEL, 1120, 50, 0, "compute (stream 7, pid 100)", None),
            ("cudaMalloc", 1200, 10, 1, None, 100),
            ("bad \ufffd byte", 1300, 0, 1, None, 100),
            ("Memcpy HtoD", 2000, 100, 0, "Stream 8 (pid 100)", None),
            ("Memcpy HtoD", 2050, 100, 0, "Stream 9 (pid 100)", None),
            ("Memcpy DtoH", 2200, 100, 0, "Stream 8 (pid 100)", None),
            ("Memset", 2400, 0, 0, "Stream 8 (pid 100)", None),
            ("a line for the user", 2500, 0, 0, "gpuprof", None)])
        self.assertEqual(arrows, [(81, 81)])
        self.assertEqual(gpus, [(0, "GPU 0: First", "sm_90"), (1, "GPU 1: Second", "sm_90"),
                                (2, "GPU 2: Second", "sm_90")])
        self.assertEqual(processes, [(100, "app"), (200, "app")])
        self.assertEqual(streams, [("compute (stream 7, pid 100)", 0, 100, 41),
                                   ("Stream 7 (pid 200)", 2, 200, 40)])
        down, up = "GPU 0 bandwidth, device to host", "GPU 0 bandwidth, host to device"
        self.assertEqual(values, [
            (down, 2200, 2), (down, 2300, 0),
            (up, 2000, 10), (up, 2050, 15), (up, 2100, 5), (up, 2150, 0)])
        self.assertEqual(memory, [(100, 0, 1900, 4096), (100, 1, 1950, 512)])
        self.assertEqual(config, [("duration_ms: 42",)])
        self.assert_holds(kernel, {
            "render_stage_category": 2, "kernel_name": "_Z5scaleIfEvPT_i",
            "kernel_demangled_name": KERNEL, "arch": "sm_90", "process_name": "app",
            "process_id": 100, "device": 0, "stream": 7, "launch.grid_size.x": 40,
            "launch.grid_size.y": 2, "launch.workgroup_size.x": 256, "grid_size": 80,
            "workgroup_size": 256, "thread_count": 20480, "waves_per_multiprocessor": 2,
            "registers_per_thread": 32, "shared_mem_static": 64, "shared_mem_dynamic": 0,
            "func_cache_config": "CachePreferNone", "sm__maximum_warps_per_active_cycle_pct": 50,
            "sm__maximum_warps_avg_per_active_cycle": 32, "occupancy_limit_blocks": 32,
            "occupancy_limit_registers": 4, "occupancy_limit_shared_mem": 16,
            "occupancy_limit_warps": 8, "selected": 1, "launch_number": 1})
        self.assert_holds(varied, {"launch.grid_size.x": 139, "grid_size": 278,
                                   "thread_count": 71168, "selected": None})
        self.assert_holds(copy, {"bytes": 1000, "bandwidth_gbps": 10, "source": "pinned",
                                 "direction": "host_to_device", "device": 0, "stream": 8})
        self.assert_holds(failed, {"debug.error": "cudaErrorMemoryAllocation", "debug.bytes": 99})
        self.assert_holds(step, {"debug.payload": -3})

    def test_joined_parts_show_as_one_native_trace(self):
        self.check_joined("joined.pftrace")

    def test_converting_our_own_trace_changes_nothing_that_shows(self):
        self.gpuprof("convert", "joined.pftrace", "-o", "again.pftrace")
        self.check_joined("again.pftrace")

    def test_two_processes_on_one_gpu_do_not_corrupt_each_others_counters(self):
        self.gpuprof("merge", "counters.pftrace")
        values, groups = self.sql(
            "merged.pftrace",
            """select gpu_id, t.name, unit, ts, value from counter
               join gpu_counter_track t on t.id = track_id
               where value and t.name not glob 'sm__*' order by 1, 2, 4""",
            """select distinct t.name, group_id, g.name, g.description from gpu_counter_group g
               join gpu_counter_track t on t.id = g.track_id
               where t.name not glob '*pid*' order by 1, 2""")
        dram = "dram__bytes.sum"
        self.assertEqual(values, [
            (0, dram, "B", 1000, 10), (0, dram, "B", 2000, 20), (0, dram, "B", 5050, 12),
            (0, dram + " (pid 200)", "B", 5100, 24),
            (0, "pcie__rate", "B/s", 100, 7), (0, "pcie__rate", "B/s", 200, 8),
            (0, "pcie__rate", "B/s", 300, 9),
            (1, dram, "B", 1000, 11), (1, dram, "B", 2000, 22)])
        self.assertEqual(groups, [
            (dram, 5, None, None), (dram, 6, None, None), (dram, 8, "DRAM", "Device memory"),
            ("pcie__rate", 1, None, None), ("sm__busy.pct", 6, None, None)])

    def test_merge_puts_hosts_on_one_clock_and_keeps_equal_pids_apart(self):
        self.gpuprof("merge", "host-a.pftrace", "host-b.pftrace", "-o", "once.pftrace")
        self.gpuprof("merge", "once.pftrace", "-o", "twice.pftrace")
        kernels, gpus, arrows = self.sql(
            "twice.pftrace",
            "select ts, pid, machine_id > 0 from gpu_slice join process using (upid) order by ts",
            "select gpu, name from gpu", ARROWS)
        self.assertEqual([(ts, pid, bool(remote)) for ts, pid, remote in kernels],
                         [(1020, 100, False), (1021, 100, True)])
        self.assertEqual(gpus, [(0, "GPU 0: First")] * 2)
        self.assertEqual(arrows, [(2, 2)])

    def test_spans_that_do_not_nest_keep_their_times_sorted_or_not(self):
        self.gpuprof("convert", "tangled.pftrace", "-o", "sorted.pftrace")
        for trace in "tangled.pftrace", "sorted.pftrace":
            rows, = self.sql(trace, "select count(*), sum(name = ts || '+' || dur) from slice")
            self.assertEqual(rows, [(1500, 1500)])

    def test_bad_input_leaves_no_output_and_an_existing_one_alone(self):
        (self.dir / "notes.txt").write_text("no trace, only some notes about one")
        (self.dir / "kept").write_text("precious")
        for words, cause in (
                (["merge", "host-a.pftrace", "notes.txt", "-o", "new"], "notes.txt is not a trace"),
                (["convert", "absent.json", "-o", "new"], "absent.json"),
                (["convert", "joined.pftrace", "-o", "kept"], "--force"),
                (["convert", "notes.txt", "-f", "-o", "kept"], "not a trace")):
            done = self.gpuprof(*words, status=2)
            self.assertIn(cause, done.stderr)
            self.assertEqual(done.stderr.count("\n"), 1)
        self.assertEqual(list(self.dir.glob("new*")) + list(self.dir.glob("kept.*")), [])
        self.assertEqual((self.dir / "kept").read_text(), "precious")

    def test_convert_warns_of_a_cut_and_may_replace_its_own_input(self):
        cut = self.dir / "cut.pftrace"
        cut.write_bytes((self.dir / "tangled.pftrace").read_bytes()[:-5000])
        self.assertIn("cut short", self.gpuprof("convert", cut, "-f", "-o", cut).stderr)
        rows, = self.sql(cut, "select count(*) from slice where name = ts || '+' || dur")
        self.assertTrue(400 < rows[0][0] < 1500, rows)


class Imports(harness.Case):
    def test_convert_names_its_output_and_derives_the_memory_track(self):
        def memory(ts, change, total):
            return {"ph": "i", "cat": "cpu_instant_event", "name": "[memory]", "pid": 5, "tid": 5,
                    "ts": ts, "args": {"Device Type": 1, "Device Id": 0, "Addr": 4096,
                                       "Bytes": change, "Total Allocated": total,
                                       "Total Reserved": 9000}}
        (self.dir / "step.json").write_text(kineto(memory(1, 512, 1512), memory(2, -512, 1000)))
        self.gpuprof("convert", "step.json")
        self.gpuprof("convert", "step.pftrace", "-o", "again.pftrace")
        rows, = self.sql("again.pftrace", MEMORY)
        self.assertEqual(rows, [(5, 0, 1000, 1512), (5, 0, 2000, 1000)])

    def test_ranks_with_one_pid_and_no_host_stay_apart(self):
        for name in "a", "b":
            (self.dir / f"{name}.json").write_text(kineto(
                {"ph": "X", "cat": "user_annotation", "name": name, "pid": 5, "tid": 5, "ts": 1,
                 "dur": 9}))
        self.gpuprof("merge", self.dir)
        rows, = self.sql("merged.pftrace", """select s.name, pid = 5, depth from slice s
            join thread_track t on t.id = track_id join thread using (utid)
            join process using (upid) order by 1""")
        self.assertEqual(rows, [("a", 1, 0), ("b", 0, 0)])

    def test_slow_work_shows_a_bar_on_a_terminal_and_wipes_it(self):
        kernel = {"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": 1, "dur": 1,
                  "args": {"device": 0, "stream": 7}}
        os.mkfifo(self.dir / "slow.json")

        def write_slowly():
            with open(self.dir / "slow.json", "w") as pipe:
                time.sleep(1.1)
                pipe.write(kineto(kernel))
        threading.Thread(target=write_slowly, daemon=True).start()
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        self.call("sh", "-c", '"$0" convert slow.json 2>"$1"', harness.GPUPROF,
                  os.ttyname(terminal), env={"TERM": "xterm"})
        shown = b""
        while b"\n" not in shown:
            shown += os.read(screen, 4096)
        self.assertRegex(shown, rb"^(\rWriting the trace \[[# ]+\] +\d+%)+\r\x1b\[Kgpuprof: wrote")


if __name__ == "__main__":
    harness.main()
