"""Writes the recorder's table of what to save of each call's parameters.

usage: parameter_shapes.py OUTPUT INCLUDE_DIR...
"""
import re
import sys
from pathlib import Path

DOMAINS = {"DRIVER": ("generated_cuda_meta.h", "cupti_driver_cbid.h"),
           "RUNTIME": ("generated_cuda_runtime_api_meta.h", "cupti_runtime_cbid.h")}

# Pointers to single objects that a profiler reads, where the driver's calls have them.
FOLLOWED = r"(?<!void )\*(config|prop|handle|phGraphExec|nodeParams);"


def read_header(name):
    return next(path for folder in sys.argv[2:] for path in Path(folder).glob(name)).read_text()


def rows():
    for domain, (structs, ids) in DOMAINS.items():
        known = set(re.findall(r"_TRACE_CBID_(\w+)", read_header(ids)))
        for body, call in re.findall(r"\{(.*?)\} (\w+)_params;", read_header(structs), re.S):
            fields = re.findall(FOLLOWED, body) if domain == "DRIVER" else []
            pointers = ", ".join(f"POINTER({call}_params, {field})" for field in fields)
            if call in known:
                yield (f"[CUPTI_CB_DOMAIN_{domain}_API][CUPTI_{domain}_TRACE_CBID_{call}] = "
                       f"{{sizeof({call}_params), {{{pointers or '{0, 0}'}}}}},\n")


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("".join(rows()))
