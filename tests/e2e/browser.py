"""Headless Chromium for the tests of web pages; see browser.mjs."""
import json
import shutil
import unittest

from harness import ROOT

needs_browser = unittest.skipUnless(shutil.which("chromium"), "Chromium is not installed")


def visit(case, url, *expressions, flags=()):
    """Returns the expressions' values, the addresses that were asked for, and the page's errors."""
    done = case.call("node", ROOT / "tests/e2e/browser.mjs", *flags, "--", url, *expressions)
    page = json.loads(done.stdout)
    return page["values"], page["requests"], page["errors"]
