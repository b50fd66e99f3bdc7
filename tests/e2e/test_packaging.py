"""The generated manual page and bash completion, against the program's own help."""
import re
import shutil
import unittest

import harness

MANUAL = harness.BUILD / "packaging/gpuprof.1"
COMPLETION = harness.BUILD / "packaging/gpuprof.bash"
COMPLETE = """source "$0"; COMP_WORDS=(gpuprof "$@"); COMP_CWORD=$#
_gpuprof; echo "${COMPREPLY[*]}" """


class Packaging(harness.Case):
    def offers(self, *words):
        done = self.call("bash", "-c", COMPLETE, COMPLETION, *words)
        self.assertEqual(done.stderr, "")
        return done.stdout.split()

    def flags_by_command(self):
        commands = [word for word in self.offers("") if not word.startswith("-")]
        self.assertLessEqual({"run", "report"}, set(commands))
        listed = r"^ +(?:-\w, )?(--[a-z-]+)"
        return {command: set(re.findall(listed, self.gpuprof(command, "--help").stdout, re.M))
                for command in commands}

    def test_completion_offers_the_flags_that_help_lists(self):
        for command, flags in self.flags_by_command().items():
            self.assertEqual(set(self.offers(command, "--")), flags | {"--help"}, command)

    def test_completion_offers_commands_and_choices(self):
        self.assertEqual(self.offers("rep"), ["report"])
        self.assertEqual(self.offers("run", "--collector", ""), ["auto", "cupti", "hooks"])
        self.assertEqual(self.offers("run", "--collector", "=", "h"), ["hooks"])
        self.assertEqual(self.offers("run", "--capture", "nvtx", ":", "a", "--coun")[0], "--count")

    def test_completion_leaves_files_and_the_programs_flags_to_bash(self):
        self.assertEqual(self.offers("run", "-o", ""), [])
        self.assertEqual(self.offers("run", "-o", "x", "./app", "--c"), [])
        self.assertEqual(self.offers("run", "--", "./app", "--c"), [])
        self.assertIn("python3", self.offers("run", "--", "pyth"))

    @unittest.skipUnless(shutil.which("man"), "no man program")
    def test_the_manual_renders_cleanly_with_every_flag(self):
        done = self.call("man", "--warnings=w", "-l", MANUAL, env={"MANWIDTH": 200})
        self.assertEqual(done.stderr, "")
        sections = dict(re.findall(r"^   gpuprof (\w+) \[OPTION(.*?)(?=^ {0,3}\S)", done.stdout,
                                   re.M | re.S))
        for command, flags in self.flags_by_command().items():
            for flag in flags - {"--help"}:
                self.assertIn(flag, sections[command])
        self.assertIn("GPUPROF_NVTX_INCLUDE", done.stdout)


if __name__ == "__main__":
    harness.main()
