"""For tests that profile the script programs (tests/programs/script.h)."""
import contextlib
import os
import signal

import harness

SCRIPT = harness.PROGRAMS / "script"
CUDA_SCRIPT = harness.PROGRAMS / "sim_script"


def kill_group(leader):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(leader, signal.SIGKILL)


@harness.needs_cuda
class Case(harness.Case):
    def script(self, words, program=SCRIPT, **options):
        """Runs a script under `gpuprof run`; returns its report and the finished run."""
        trace, done = self.record(program, *words.split(), sim=program == CUDA_SCRIPT, **options)
        return self.report("--top", "1000", trace), done

    def start(self, words, flags=(), program=SCRIPT, bare=None, **options):
        """Starts a script, under bare preload with the variables in `bare` if that is given."""
        if bare is None:
            command = [harness.GPUPROF, "run", "-f", "-o", "out.pftrace", *flags, "--", program]
        else:
            command = [program]
            options["env"] = {"LD_PRELOAD": harness.INJECT, "GPUPROF_OUTPUT": "out.pftrace", **bare}
        child = self.spawn(*command, *words.split(), sim=program == CUDA_SCRIPT,
                           start_new_session=True, **options)
        self.addCleanup(kill_group, child.pid)
        return child

    def go_on(self, child, expected=None):
        """Answers the script's `hear`, and waits for its next line if one is expected."""
        child.stdin.write("\n")
        child.stdin.flush()
        if expected:
            self.expect(child, expected)

    def expect(self, child, line):
        self.assertEqual(child.stdout.readline(), line + "\n")

    def counts(self, report, section="nvtx"):
        return {row["name"]: row["count"] for row in report[section]}

    def slices(self, trace="out.pftrace"):
        """The names and counts of the slices that Perfetto finds, and of the unfinished ones."""
        every, unfinished = self.sql(
            trace, "select name, count(*) from slice group by 1",
            "select name, count(*) from slice where dur = -1 group by 1")
        return dict(every), dict(unfinished)

    def assert_nothing_left(self, *traces):
        self.assertEqual(list(self.tmp.iterdir()), [])
        self.assertEqual(sorted(path.name for path in self.dir.iterdir()), sorted(traces))
