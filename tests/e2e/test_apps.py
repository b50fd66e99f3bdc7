"""The programs of tests/apps on the simulator by themselves, its variables, and the demo."""
import signal
import sys
import unittest

from harness import APPS, ROOT, Case, main

sys.path.insert(0, str(ROOT / "tests/apps"))
import expectations  # noqa: E402

SCENES = APPS / "scenes"


@unittest.skipUnless(SCENES.exists(), "built without nvcc")
class Apps(Case):
    def test_every_app_passes_its_own_checks(self):
        for name, app in expectations.APPS.items():
            with self.subTest(name):
                done = self.call(*app.command(APPS), env=app.env, sim=True)
                self.assertEqual((done.stdout, done.stderr), (app.output, ""))

    def test_the_demo_gives_a_trace_that_perfetto_loads(self):
        trace, done = self.record(APPS / "demo", sim=True)
        self.assertEqual(done.stdout, "Filtered 12 images on Simulated GPU.\n")
        counts = self.sql(trace, "select count(*) from gpu_slice",
                          "select count(*) from slice where name = 'step'")
        kernels, copies, memsets = 4 * 12, 13 + 12, 1
        self.assertEqual(counts, [[(kernels + copies + memsets,)], [(12,)]])

    def test_an_app_that_needs_two_gpus_skips_on_one(self):
        self.call(SCENES, "devices", sim=True, status=expectations.SKIPPED)

    def test_the_nth_driver_call_fails_on_request(self):
        done = self.call(SCENES, "copies", env={"GPUSIM_FAIL": "cuNone,cuMemcpyDtoD*:719:1"},
                         sim=True, status=1)
        self.assertRegex(done.stderr, "error 719: .*cudaMemcpyDeviceToDevice")
        self.call(SCENES, "copies", env={"GPUSIM_FAIL": "cuMemcpyDtoD*:719:2"}, sim=True)

    def test_a_misspelt_control_aborts(self):
        done = self.call(SCENES, "kernels", env={"GPUSIM_ORDER": "random"}, sim=True,
                         status=-signal.SIGABRT)
        self.assertIn("GPUSIM_ORDER cannot be 'random'", done.stderr)


if __name__ == "__main__":
    main()
