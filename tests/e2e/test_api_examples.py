"""The C examples of the manual, built against the shared library."""
import re
import shutil
import unittest

import harness
from kineto_samples import STEP


def examples(page):
    """Each example of a page, with the output that follows it, or an empty string."""
    text = (harness.ROOT / "docs" / page).read_text()
    return re.findall(r"```c\n(.*?)```\n(?:\n```text\n(.*?)```)?", text, re.S)


class Examples(harness.Case):
    def output_of(self, source, *words):
        (self.dir / "example.c").write_text(source)
        cache = (harness.BUILD / "CMakeCache.txt").read_text()
        compiler = re.search(r"^CMAKE_C_COMPILER:\w+=(.*)", cache, re.M)[1]
        sanitizers = re.findall(r"^GPUPROF_SANITIZE:\w+=(.+)", cache, re.M)
        library = harness.BUILD / "lib"
        self.call(compiler, "-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic", "example.c",
                  *(f"-fsanitize={names}" for names in sanitizers), f"-I{harness.ROOT}/include",
                  f"-L{library}", f"-Wl,-rpath,{library}", "-lgpuprof", "-o", "example")
        return self.call("./example", *words).stdout

    def test_the_selection_example_prints_what_its_page_says(self):
        self.assertEqual(self.output_of(examples("selection.md")[0][0]), "launch 2\nlaunch 3\n")

    def test_the_statistics_examples_print_what_their_page_shows(self):
        shown = [example for example in examples("c-api.md") if example[1]]
        self.assertEqual(len(shown), 3)
        for source, output in shown:
            self.assertEqual(self.output_of(source), output)

    @unittest.skipUnless(shutil.which("c++"), "no C++ compiler")
    def test_the_examples_are_clean_as_cpp_too(self):
        for source, _ in examples("c-api.md"):
            self.call("c++", "-x", "c++", "-std=c++11", "-Wall", "-Wextra", "-Werror", "-pedantic",
                      "-fsyntax-only", f"-I{harness.ROOT}/include", "-", input=source)

    def test_the_trace_example_agrees_with_the_report(self):
        output = self.output_of(examples("c-api.md")[0][0], STEP)
        report = self.report(STEP)
        self.assertIn(f"Bandwidth: {report['bandwidth']['total_transfers']} transfer", output)
        self.assertIn(f" {report['benchmark']['total_ms']:.3f} ms  total\n", output)
        self.assertIn(f"GC cycles: {report['memory']['gc']['total_cycles']} ", output)


if __name__ == "__main__":
    harness.main()
