"""The C example of docs/selection.md, built against the shared library."""
import re

import harness


class Example(harness.Case):
    def test_it_prints_what_the_page_says(self):
        page = (harness.ROOT / "docs/selection.md").read_text()
        (self.dir / "example.c").write_text(re.search(r"```c\n(.*?)```", page, re.S)[1])
        cache = (harness.BUILD / "CMakeCache.txt").read_text()
        compiler = re.search(r"^CMAKE_C_COMPILER:\w+=(.*)", cache, re.M)[1]
        sanitizers = re.findall(r"^GPUPROF_SANITIZE:\w+=(.+)", cache, re.M)
        library = harness.BUILD / "lib"
        self.call(compiler, "-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic", "example.c",
                  *(f"-fsanitize={names}" for names in sanitizers), f"-I{harness.ROOT}/include",
                  f"-L{library}", f"-Wl,-rpath,{library}", "-lgpuprof", "-o", "example")
        self.assertEqual(self.call("./example").stdout, "launch 2\nlaunch 3\n")


if __name__ == "__main__":
    harness.main()
