// Kernels whose register maps mislead, with 24 registers. They are never run.

// The map has the slots of each pointer's two halves the wrong way round.
__device__ __noinline__ void halves(float *a, int step) {
  float *b = a + step;
  float *c = b + step;
  float *d = c + step;
  float *e = d + step;
  float *f = e + step;
  float p = *f + *f;
  float q = *f + *e;
  float r = *a + *f;
  float s = *c + *d;
  float t = *e + *a;
  float u = *f + *d;
  float v = *e + *c;
  float w = *d + *f;
  *a = v * w + r;
  *b = p * q + v;
  *c = q * t + u;
  *d = v * u + p;
  *e = s * v + q;
  *f = p * p + u;
}

// The registers of the division's routine have the names of these variables' registers.
__device__ __noinline__ void namesakes(float *a) {
  float p = a[0] * a[1], q = a[2] * a[3], r = a[4] * a[5];
  a[0] = a[6] / a[7] + sqrtf(a[8]);
  a[1] = p + q + r;
}

__global__ void spills(float *cells, int step) {
  halves(cells + threadIdx.x, step);
  namesakes(cells);
}
