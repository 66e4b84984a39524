"""A CuPy kernel that NVRTC builds with debug information."""

import cupy

SOURCE = """extern "C" __global__ void twice(float *a) {
  int i = threadIdx.x;
  float v = a[i] * 2;
  a[i] = v;
}"""

values = cupy.arange(32, dtype=cupy.float32)
cupy.RawKernel(SOURCE, "twice", options=("-G",))((1,), (32,), (values,))
print("sum", float(values.sum()))
