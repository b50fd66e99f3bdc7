"""Recordings of CUPTI's raw streams, played through the profiler with no GPU."""
import dataclasses
import gzip
import sys
import unittest

from harness import APPS, BUILD, ROOT, Case, main

sys.path.insert(0, str(ROOT / "tests/apps"))
import expectations  # noqa: E402

FROM_GPUS = sorted((ROOT / "tests/gpu").glob("recordings/*/*.txt.gz"))


@unittest.skipUnless((APPS / "scenes").exists(), "built without nvcc")
class Replay(Case):
    def make_recording(self, name, **env):
        app = expectations.APPS[name]
        self.call(*app.command(APPS), sim=True, env={
            "CUDA_INJECTION64_PATH": BUILD / "gpu/libgpurecord.so",
            "GPURECORD_OUTPUT": "streams.txt", **app.env, **env})
        return (self.dir / "streams.txt").read_text()

    def replay(self, name, text):
        """How the replay's report differs from the app's expectations. NVTX is not recorded."""
        (self.dir / "streams.txt").write_text(text)
        app = dataclasses.replace(expectations.APPS[name], ranges={})
        version = text.split(maxsplit=4)[3]
        trace, _ = self.record(BUILD / "gpu/gpu_replay", "streams.txt", sim=True,
                               env={"GPUSIM_CUPTI_VERSION": version, "GPUSIM_DEVICES": app.devices})
        return expectations.differences(app, self.report(trace), "cupti", exact_memory=False)

    def test_a_simulated_recording_gives_the_apps_report(self):
        for name in ("kernels", "errors", "copies", "graphs", "threads", "devices", "driver"):
            with self.subTest(name):
                self.assertEqual(self.replay(name, self.make_recording(name)), [])

    def test_an_older_cuptis_records_replay_too(self):
        text = self.make_recording("copies", GPUSIM_CUPTI_VERSION=24)
        self.assertEqual(self.replay("copies", text), [])

    def test_a_record_missing_from_the_recording_is_noticed(self):
        lines = self.make_recording("kernels").splitlines(keepends=True)
        kept = [line for line in lines
                if not (line.startswith("record") and line.endswith(" plain_c\n"))]
        self.assertEqual(len(kept), len(lines) - 1)
        self.assertRegex("\n".join(self.replay("kernels", "".join(kept))), "(?m)^kernels: ")

    @unittest.skipUnless(FROM_GPUS, "no recording from a GPU is in tests/gpu/recordings")
    def test_recordings_from_gpus_give_the_apps_reports(self):
        for path in FROM_GPUS:
            with self.subTest(path):
                text = gzip.decompress(path.read_bytes()).decode()
                self.assertEqual(self.replay(path.name.split(".")[0], text), [])


if __name__ == "__main__":
    main()
