"""The commands that the manual shows are run, on the simulator, and its links lead somewhere."""
import gzip
import re
import shlex
import shutil
import textwrap

import harness
import kineto_samples
import scripted

PAGES = [harness.ROOT / "README.md", *sorted((harness.ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```sh\n(.*?)^```|(?<=\n\n)((?: {4}[^\n]*\n)+)", re.M | re.S)
# `view` serves until it is interrupted, and has tests of its own.
RUNNABLE = re.compile(r"(\w+=\S+ )+\./app|(scripts/)?gpuprof (?!view)|mpirun ")
STEPS = "repeat:3 push:step launch:gemm malloc:64 free sync pop end"
STAND_INS = {"app": STEPS, "benchmark": STEPS, "python": STEPS,
             "server": "repeat:100000 launch:gemm sync sleep:10 end"}
STAND_INS["vllm"] = STAND_INS["server"]


def commands_of(block):
    """Its commands, with continued lines joined. One that starts a server keeps the rest."""
    lines = textwrap.dedent(block).replace("\\\n", "").splitlines()
    while lines:
        command = lines.pop(0)
        while lines and (command.split(" #")[0].count("'") % 2 or "&\n" in command + "\n"):
            command += "\n" + lines.pop(0)
        if RUNNABLE.match(command):
            yield command


@harness.needs_cuda
class Docs(harness.Case):
    def prepare(self):
        self.tools = self.tmp / "bin"
        self.tools.mkdir()
        (self.tools / "gpuprof").symlink_to(harness.GPUPROF)
        for name, words in STAND_INS.items():
            (self.tools / name).write_text(f"#!/bin/sh\nexec '{scripted.CUDA_SCRIPT}' {words}\n")
            (self.tools / name).chmod(0o755)
        self.sample, _ = self.record(self.tools / "app", sim=True, name=self.tmp / "sample.pftrace")

    def provide(self, word):
        """Makes a file of the kind that a word names."""
        path = self.dir / word.replace("*", "0")
        if word.startswith("./") and word[2:] in STAND_INS:
            shutil.copy(self.tools / word[2:], path)
        elif word.endswith("/") or word == "job":
            path.mkdir(exist_ok=True)
            shutil.copy(self.sample, path)
        elif word.endswith(".pftrace") and "=" not in word:
            path.parent.mkdir(exist_ok=True)
            shutil.copy(self.sample, path)
        elif word.endswith(".json.gz"):
            path.write_bytes(gzip.compress(kineto_samples.STEP.read_bytes()))
        elif word.endswith(".json"):
            self.gpuprof("report", "--format", "json", "-o", path, self.sample)
        elif word.endswith(".sqlite"):
            shutil.copy(kineto_samples.SESSION, path)

    def try_command(self, command):
        shutil.rmtree(self.dir)
        (self.dir / "job").mkdir(parents=True)
        words = shlex.split(command, comments=True)
        outputs = {after for flag, after in zip(words, words[1:]) if flag == "-o"}
        for word in set(words) - outputs:
            self.provide(word)
        line = re.sub(r"(start \S+ --duration) \S+", r"\1 100ms", command)
        line = line.replace("scripts/gpuprof", "gpuprof").replace(
            "mpirun -n 16", "mpirun --mca oob_tcp_if_include lo --oversubscribe -n 2").replace(
            "&\n", "&\ntrap 'kill $!; wait' EXIT\n"
                   "until ls \"$TMPDIR\"/*/*.spool; do sleep 0.1; done\n")
        self.call("sh", "-c", 'PATH="$1:$PATH" LD_LIBRARY_PATH="$2:$LD_LIBRARY_PATH" bash -ec "$3"',
                  "sh", self.tools, harness.INJECT.parent, line, sim=True,
                  env={"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1})

    def test_the_commands_shown_succeed(self):
        self.prepare()
        shown = [(page.name, command) for page in PAGES for found in BLOCK.findall(page.read_text())
                 for command in commands_of("".join(found))]
        self.assertGreater(len(shown), 30)
        for page, command in shown:
            with self.subTest(page=page, command=command):
                if command.startswith("mpirun") and not shutil.which("mpirun"):
                    self.skipTest("Open MPI is not installed")
                self.try_command(command)

    def test_links_lead_to_files(self):
        for page in PAGES:
            for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
                self.assertTrue((page.parent / target).exists(), f"{page.name}: {target}")


if __name__ == "__main__":
    harness.main()
