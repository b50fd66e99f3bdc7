"""Small traces in PyTorch's format, which give exact times and any name."""
import json

from harness import ROOT

STEP = ROOT / "tests/fuzz/seeds/kineto/step.json"
SESSION = ROOT / "tests/fuzz/seeds/nsys/session.sqlite"


def kernel(name, start_us, duration_us, device=0):
    return {"ph": "X", "cat": "kernel", "name": name, "pid": device, "tid": 7, "ts": start_us,
            "dur": duration_us}


def on_host(category, name, start_us, duration_us):
    return {"ph": "X", "cat": category, "name": name, "pid": 40, "tid": 40, "ts": start_us,
            "dur": duration_us}


def write_trace(path, events, **more):
    """A lone surrogate in a name, such as \\udcff, is written as that byte."""
    text = json.dumps({"schemaVersion": 1, **more, "traceEvents": events}, ensure_ascii=False)
    path.write_bytes(text.encode(errors="surrogateescape"))
    return path
