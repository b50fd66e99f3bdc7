"""Writes a made-up PyTorch profiler trace, laid out as Kineto lays out its own."""
import pathlib

LAUNCH = """
  {{
    "ph": "X", "cat": "cpu_op", "name": "aten::op{kind}", "pid": 7, "tid": 7,
    "ts": {us}.125, "dur": 14.250,
    "args": {{
      "External id": {id}, "Record function id": 0, "Sequence number": {id}, "Fwd thread id": 0,
      "Input type": ["float", "float"], "Input Dims": [[64, 1024], [1024, 4096]], "Ev Idx": {id}
    }}
  }},
  {{
    "ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 7, "tid": 7,
    "ts": {us}.750, "dur": 4.500,
    "args": {{
      "External id": {id}, "cbid": 211, "correlation": {id}
    }}
  }},
  {{
    "ph": "s", "id": {id}, "pid": 7, "tid": 7, "ts": {us}.750, "cat": "ac2g", "name": "ac2g"
  }},
  {{
    "ph": "X", "cat": "kernel", "name": "{name}", "pid": 0, "tid": 7,
    "ts": {start}.031, "dur": {kind}.417,
    "args": {{
      "External id": {id}, "queued": 0, "device": 0, "context": 1, "stream": 7,
      "correlation": {id}, "registers per thread": 32, "shared memory": 0,
      "blocks per SM": 3.878788, "warps per SM": 15.515152, "grid": [512, 1, 1],
      "block": [128, 1, 1], "est. achieved occupancy %": 24
    }}
  }},
  {{
    "ph": "f", "id": {id}, "pid": 0, "tid": 7, "ts": {start}.031, "cat": "ac2g", "name": "ac2g",
    "bp": "e"
  }},"""
KERNEL = ("void at::native::vectorized_elementwise_kernel<{0}, at::native::CUDAFunctor_add<float>, "
          "std::array<char*, 3ul> >(int, at::native::CUDAFunctor_add<float>, "
          "std::array<char*, 3ul>)")


def write(path: pathlib.Path, size_bytes: int) -> None:
    with path.open("w") as out:
        written, number = out.write('{"schemaVersion": 1, "traceEvents": ['), 0
        while written < size_bytes:
            number += 1
            us, kind = 1_700_000_000_000_000 + 20 * number, number % 16
            written += out.write(LAUNCH.format(id=number, us=us, start=us + 9, kind=kind,
                                               name=KERNEL.format(kind)))
        out.write('{"ph": "M", "name": "process_name", "pid": 7, "args": {"name": "python"}}]}')
