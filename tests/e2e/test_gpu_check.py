"""gpu-check's bundle, unpacked away from the checkout and run on its own simulator."""
import json
import pathlib
import subprocess
import sys
import tarfile
import tempfile
import unittest

from harness import APPS, BUILD, ROOT, Case, main


@unittest.skipUnless((APPS / "probe").exists(), "built without nvcc")
class GpuCheck(Case):
    @classmethod
    def setUpClass(cls):
        scratch = tempfile.TemporaryDirectory(prefix="gpuprof bundle ")
        cls.addClassCleanup(scratch.cleanup)
        bundle = pathlib.Path(scratch.name) / "bundle.tar.gz"
        subprocess.run([sys.executable, ROOT / "tests/gpu/bundle.py", BUILD, bundle], check=True)
        subprocess.run(["tar", "xzf", bundle, "-C", scratch.name], check=True)
        cls.program = bundle.parent / "gpu-check/run"

    def check(self, *globs, flags=(), status=0, env=None):
        """Each check's (result, detail), and the names in the archive."""
        path = self.dir / "out.tar.gz"
        path.unlink(missing_ok=True)
        self.call(sys.executable, self.program, "--simulate", "--quick", "-o", path, *flags,
                  *(f"--only={glob}" for glob in globs), status=status, env=env)
        with tarfile.open(path) as archive:
            results = json.load(archive.extractfile("results/results.json"))
            self.assertTrue(results["simulated"])
            return ({row["check"]: (row["result"], row["detail"]) for row in results["checks"]},
                    archive.getnames())

    def test_the_archive_has_the_table_the_traces_and_the_recordings(self):
        rows, names = self.check("apps/*/kernels", "apps/selection", "recordings/graphs",
                                 "counters/s*", "frameworks/jax", "cost/cuda/[bc]*")
        self.assertEqual({name: result for name, (result, _) in rows.items()}, {
            "setup/compile": "skip", "apps/cupti/kernels": "pass", "apps/hooks/kernels": "pass",
            "apps/selection": "pass", "recordings/graphs": "pass", "counters/size": "pass",
            "counters/sampled": "pass", "frameworks/jax": "skip",
            "cost/cuda/bare": "answer", "cost/cuda/cupti": "answer"})
        self.assertLessEqual({"results/results.md", "results/traces/kernels-hooks.pftrace",
                              "results/recordings/graphs.txt"}, set(names))

    def test_it_goes_on_after_a_failure(self):
        rows, _ = self.check("apps/cupti/copies", "apps/hooks/copies", status=1,
                             env={"GPUSIM_DROP_EVERY": 5})
        self.assertEqual(rows["apps/cupti/copies"][0], "FAIL")
        self.assertIn("bytes copied", rows["apps/cupti/copies"][1])
        self.assertEqual(rows["apps/hooks/copies"][0], "pass")

    def test_checks_past_the_time_limit_are_not_passes(self):
        rows, _ = self.check("bandwidth", flags=["--seconds", "0"], status=1)
        self.assertEqual(rows["bandwidth"][0], "LATE")

    def test_answers_follow_what_cupti_does(self):
        questions = {
            "first-call-seen": ("enter: no, exit: no", "enter: yes, exit: yes"),
            "kernel-records-during-replay": ("started: yes, stopped: yes, disabled: yes",
                                             "started: no, stopped: no, disabled: yes"),
            "sampling-with-replay": ("ranges=0", "ranges=1"),
            "callbacks-or-records": ("7 of 7 kernels", "0 of 7 kernels"),
            "node-names-in-callback": ("_Z4leftPf", "no: errors [800]"),
        }
        other_side = {"GPUSIM_FIRST_CALL": "seen", "GPUSIM_REPLAY_RECORDS": "hidden-until-disable",
                      "GPUSIM_SESSIONS": "shared", "GPUSIM_CORRELATION": "records",
                      "GPUSIM_CALLBACK_QUERIES": "fail"}
        for side, env in enumerate(({}, other_side)):
            rows, _ = self.check(*(f"questions/{name}" for name in questions), env=env)
            for name, answers in questions.items():
                self.assertIn(answers[side], rows[f"questions/{name}"][1])

    def test_an_existing_archive_is_kept(self):
        (self.dir / "old.tar.gz").write_text("kept")
        done = self.call(sys.executable, self.program, "-o", "old.tar.gz", status=2)
        self.assertIn("name another with -o", done.stderr)
        self.assertEqual((self.dir / "old.tar.gz").read_text(), "kept")


if __name__ == "__main__":
    main()
