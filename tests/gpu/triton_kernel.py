"""Triton reads a kernel from its source and its globals, so it has a file of its own."""
import triton
import triton.language as tl


@triton.jit
def double_values(values, BLOCK: tl.constexpr):
    places = values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(places, tl.load(places) * 2)
