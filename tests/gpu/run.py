#!/usr/bin/env python3
"""Checks gpuprof on this machine's GPU, goes on after a failure, and leaves one archive."""
import argparse
import fnmatch
import json
import platform
import sys
import tarfile
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from checks import CHECKS
from machine import BUNDLE, Failed, Machine, OutOfTime, Skipped


def parse_options():
    parser = argparse.ArgumentParser(prog="gpu-check", description=__doc__)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE",
                        default=Path(time.strftime("gpu-check-%Y%m%d-%H%M%S.tar.gz")))
    parser.add_argument("--only", action="append", metavar="GLOB", help="such as 'counters/*'")
    parser.add_argument("--seconds", type=int, default=450, help="the time limit (450)")
    parser.add_argument("--cupti", type=lambda text: Path(text).resolve(), metavar="PATH",
                        help="the CUPTI for the CUDA programs")
    parser.add_argument("--simulate", action="store_true", help="try it on the simulator")
    parser.add_argument("--quick", action="store_true", help="take fewer samples")
    options = parser.parse_args()
    options.checks = [check for check in CHECKS if any(
        fnmatch.fnmatchcase(check.name, glob) for glob in options.only or ["*"])]
    if not options.checks:
        parser.error("--only matches none of: " + " ".join(check.name for check in CHECKS))
    if CHECKS[0] not in options.checks:
        options.checks.insert(0, CHECKS[0])
    try:
        options.archive = tarfile.open(options.output, "x:gz")
    except OSError as error:
        parser.error(f"cannot create {options.output}: {error.strerror}; name another with -o")
    return options


def run_check(check, machine):
    machine.log = machine.results / "logs" / f"{check.name.replace('/', '-')}.txt"
    try:
        return "answer" if check.is_question else "pass", check.run(machine)
    except Failed as problem:
        return "FAIL", str(problem)
    except Skipped as reason:
        return "skip", str(reason)
    except OutOfTime:
        return "LATE", "the time limit came first: run it with --only"
    except Exception as error:  # A report of an unforeseen shape must not end the visit.
        with open(machine.log, "a", encoding="utf-8") as log:
            traceback.print_exc(file=log)
        return "FAIL", f"the check itself broke: {error!r}"


def write_table(folder, rows, is_simulated):
    about = {"version": (BUNDLE / "VERSION").read_text().strip(), "simulated": is_simulated,
             "system": platform.platform(), "python": platform.python_version()}
    (folder / "results.json").write_text(json.dumps({**about, "checks": rows}, indent=1))
    lines = [f"# gpu-check of {about['version']}", "",
             "Simulated: no figure here is a GPU's." if is_simulated else about["system"], "",
             "| Check | Result | Seconds | Detail |", "|---|---|---|---|"]
    lines += ["| " + " | ".join(str(cell).replace("|", "\\|") for cell in row.values()) + " |"
              for row in rows]
    (folder / "results.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def run_checks(options, results, scratch, rows):
    machine = Machine(results, scratch, options)
    for check in options.checks:
        start = time.monotonic()
        result, detail = run_check(check, machine)
        detail = " ".join(detail.split())
        rows.append({"check": check.name, "result": result,
                     "seconds": round(time.monotonic() - start, 1), "detail": detail})
        print(f"{result:6} {check.name:42} {detail[:300]}", flush=True)


def main():
    options = parse_options()
    rows = []
    with options.archive, tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        results = Path(scratch) / "results"
        results.mkdir()
        try:
            run_checks(options, results, Path(scratch), rows)
        except KeyboardInterrupt:
            print("Interrupted: the archive has the checks so far.")
        write_table(results, rows, options.simulate)
        options.archive.add(results, "results")
    tally = Counter(row["result"] for row in rows)
    print(", ".join(f"{count} {result}" for result, count in tally.most_common())
          + f"{' on the simulator' if options.simulate else ''}: {options.output}")
    return int(bool(tally["FAIL"] or tally["LATE"]) or len(rows) < len(options.checks))


if __name__ == "__main__":
    sys.exit(main())
