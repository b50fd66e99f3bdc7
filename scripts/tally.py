"""Counts the single tests in ctest's JUnit report, where each entry is a whole suite."""
import re
import sys
from xml.etree import ElementTree

CHECK_TOTALS = re.compile(r"^\d+%: Checks: (\d+), Failures: (\d+), Errors: (\d+)$", re.M)
UNITTEST_TOTALS = re.compile(r"^Ran (\d+) tests? in .*\n\n(.*)$", re.M)
SKIP_REASON = re.compile(r"\.\.\. skipped ['\"](.*)['\"]$", re.M)


def count(output: str, status: str) -> tuple[int, int, int]:
    """Passed, failed and skipped. A suite that printed no totals counts as one test."""
    ran = failed = skipped = 0
    for checks, failures, errors in CHECK_TOTALS.findall(output):
        ran += int(checks)
        failed += int(failures) + int(errors)
    for tests, verdict in UNITTEST_TOTALS.findall(output):
        ran += int(tests)
        failed += sum(map(int, re.findall(r"(?:\(|, )(?:failures|errors)=(\d+)", verdict)))
        skipped += sum(map(int, re.findall(r"skipped=(\d+)", verdict)))
    if status == "failed":
        failed = max(failed, 1)
    elif status == "skipped":
        skipped = max(skipped, 1)
    else:
        ran = max(ran, 1)
    return max(ran - failed - skipped, 0), failed, skipped


def status_of(suite: ElementTree.Element) -> str:
    # ctest also lists as skipped a suite whose program it could not find.
    skip = suite.find("skipped")
    if skip is not None and skip.get("message", "").startswith("SKIP_"):
        return "skipped"
    return "passed" if suite.get("status") == "run" else "failed"


def main(path: str) -> int:
    counts = [(0, 0, 0)]
    for suite in ElementTree.parse(path).iter("testcase"):
        output = suite.findtext("system-out", "")
        counts.append(count(output, status_of(suite)))
        for reason in sorted(set(SKIP_REASON.findall(output))):
            print(f"skipped in {suite.get('name')}: {reason}")
    passed, failed, skipped = map(sum, zip(*counts))
    print(f"{passed} passed, {failed} failed, {skipped} skipped")
    return 1 if failed or not passed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
