// Code whose register map misleads, as in tests/kernels/spills.cu.
#include "../harness.h"
#include <math.h>

// With 24 registers, the map has the slots of each pointer's halves the wrong way round.
__device__ __noinline__ void halves(float *a, int step) {
  float *b = a + step;
  float *c = b + step;
  float *d = c + step;
  float *e = d + step;
  float *f = e + step; //@
  float p = *f + *f;
  float q = *f + *e;
  float r = *a + *f;
  float s = *c + *d; //@
  float t = *e + *a;
  float u = *f + *d;
  float v = *e + *c;
  float w = *d + *f; //@
  *a = v * w + r; //@
  *b = p * q + v;
  *c = q * t + u; //@
  *d = v * u + p;
  *e = s * v + q; //@
  *f = p * p + u; //@
}

// The registers of the division's routine have the names of these variables' registers.
__device__ __noinline__ void namesakes(float *a) {
  float p = a[0] * a[6], q = a[12] * a[18], r = a[24] * a[30]; //@
  a[0] = a[36] / a[42] + sqrtf(a[48]); //@
  a[6] = p + q + r; //@
}

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  float *cells = const_cast<float *>(real) + threadIdx.x;
  halves(cells, n);
  namesakes(cells); //@
}
