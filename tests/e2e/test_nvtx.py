"""NVTX through its real injection interface, with no simulator."""
import harness
import scripted

FORMS = harness.PROGRAMS / "nvtx_forms"
RETURNS = "0 0 1 2 0 -1 2 1 0 -1 1 "


class Nvtx(scripted.Case):
    def test_every_form_reaches_perfetto_nested_and_on_its_track(self):
        trace, done = self.record(FORMS)
        self.assertEqual(done.stdout, RETURNS)
        nested, others, values, worker, huge = self.sql(
            trace,
            """select s.name, s.depth from slice s join thread_track t on s.track_id = t.id
               where s.name in ('outer', 'wide é😀', 'with payload') order by ts""",
            """select name, dur > 0 from slice
               where name in ('registered', 'first', 'second', 'wide mark') order by ts""",
            """select s.name, a.display_value from slice s join args a using (arg_set_id)
               where a.key = 'debug.payload' order by ts""",
            """select thread.name from slice s join thread_track t on s.track_id = t.id
               join thread using (utid) where s.name = 'on the worker'""",
            "select length(name) from slice where name glob 'xxx*'")
        self.assertEqual(nested, [("outer", 0), ("wide é😀", 1), ("with payload", 2)])
        self.assertEqual(others, [("registered", 1), ("wide mark", 0), ("first", 1), ("second", 1)])
        self.assertEqual([(name, float(value)) for name, value in values],
                         [("with payload", -7), ("real", 2.5)])
        self.assertEqual(worker, [("wörker",)])
        self.assertEqual(huge, [(16384,)])
        self.assertTrue(self.report(trace)["capture"]["complete"])

    def test_domains_and_categories_keep_their_names(self):
        trace, _ = self.preload(FORMS)
        rows = self.gpuprof("query", trace, "select * from ranges where name = 'registered'").stdout
        self.assertIn("library", rows)
        self.assertRegex(rows, r"\bio\b")

    def test_the_two_variables_alone_are_enough(self):
        env = {"NVTX_INJECTION64_PATH": harness.INJECT, "GPUPROF_OUTPUT": "out.pftrace"}
        self.call(scripted.SCRIPT, "pairs:3", env=env)
        report = self.report("out.pftrace")
        self.assertEqual(self.counts(report), {"pair": 3})
        self.assertTrue(report["capture"]["complete"])

    def test_a_bad_setting_leaves_the_program_and_its_results_alone(self):
        _, done = self.preload(FORMS, env={"GPUPROF_SKIP": "many"})
        self.assertEqual(done.stdout, self.call(FORMS).stdout)
        self.assertRegex(done.stderr, r"\Agpuprof: .*GPUPROF_SKIP.*unprofiled\n\Z")
        self.assert_nothing_left()

    def test_return_values_are_the_same_outside_a_capture_window(self):
        done = self.gpuprof("run", "--capture", "manual", "--", FORMS)
        self.assertEqual(done.stdout, RETURNS)

    def test_a_range_lasts_as_long_as_the_program_slept(self):
        report, _ = self.script("push:outer push:nap sleep:300 pop pop")
        times = {row["name"]: row["total_ns"] for row in report["nvtx"]}
        self.assertGreaterEqual(times["nap"], 299_900_000)
        self.assertGreaterEqual(times["outer"], times["nap"])

    def test_ranges_past_the_depth_limit_are_counted_and_the_rest_stay_paired(self):
        report, _ = self.script("repeat:1100 push:deep end repeat:1100 pop end pairs:1")
        self.assertEqual(report["capture"]["lost_events"], 76)
        self.assertEqual(self.counts(report), {"deep": 1024, "pair": 1})


if __name__ == "__main__":
    harness.main()
