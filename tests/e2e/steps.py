"""Runs tests/programs/sim_steps.c on the simulator, with its steps as one string."""
import harness

PROGRAM = harness.PROGRAMS / "sim_steps"


def counts(rows):
    return {row["name"]: row["count"] for row in rows}


@harness.needs_cuda
class Case(harness.Case):
    def steps(self, steps, flags="", **controls):
        """Returns the report. Keeps the trace as self.trace, and the run as self.done."""
        env = {f"GPUSIM_{name}": value for name, value in controls.items()}
        self.trace, self.done = self.record(PROGRAM, *steps.split(), flags=flags.split(), env=env,
                                            sim=True)
        return self.report(self.trace)

    def kernels(self, steps, flags="", **controls):
        """The kernels' counts by name, in a capture that must be complete."""
        report = self.steps(steps, flags, **controls)
        self.assertTrue(report["capture"]["complete"], report["capture"])
        return counts(report["kernels"])
