"""Reads the recorder's files. recording.h describes them."""
import struct
from collections import namedtuple

Call = namedtuple("Call", "domain site correlation name")
Kernel = namedtuple("Kernel", "name end_ns correlation delivered_ns")
Recording = namedtuple("Recording", "version calls kernels nodes")

DRIVER, RUNTIME = 1, 2
ENTER, EXIT = 0, 1
CONCURRENT_KERNEL = 10
KERNEL_FIELDS = struct.Struct("<I20xQ60xI")  # kind, end and correlationId


def read(path):
    version, calls, kernels, nodes = None, [], [], []
    with open(path, encoding="utf-8", errors="replace") as file:
        for word, time_ns, _, *fields in map(str.split, file):
            if word == "cupti":
                version = int(fields[0])
            elif word == "call":
                calls.append(Call(int(fields[0]), int(fields[2]), int(fields[3]), fields[6]))
            elif word == "node":
                nodes.append((int(fields[0]), fields[1]))
            elif word == "record" and len(fields[0]) >= 2 * KERNEL_FIELDS.size:
                kind, end_ns, correlation = KERNEL_FIELDS.unpack_from(bytes.fromhex(fields[0]))
                if kind == CONCURRENT_KERNEL:
                    kernels.append(Kernel(fields[1], end_ns, correlation, int(time_ns)))
    return Recording(version, calls, kernels, nodes)
