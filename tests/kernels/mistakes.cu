// Kernels that cannot end well, for the interpreter.
#include <cassert>
#include <cstdlib>

__global__ void overrun(const float *in, float *out, int shift) {
  out[threadIdx.x] = in[(int)threadIdx.x + shift]; // overrun
}

__global__ void askew(float *out) {
  *(double *)(out + 1) = 1; // askew
}

__global__ void spill(float *out) {
  __shared__ float tile[30];
  tile[threadIdx.x] = 1; // spill
  __syncthreads();
  *out = tile[0];
}

__global__ void stale(float *out) {
  volatile float *own = (float *)malloc(8);
  free((void *)own);
  *out = *own; // stale
}

__global__ void doubt(float *out) {
  assert(threadIdx.x != 9); // doubt
}

__device__ __noinline__ float down(float *out) { return down(out + 1) + *out; } // bottomless
__global__ void bottomless(float *out) { *out = down(out); }

__global__ void stuck(float *out) {
  if (threadIdx.x < 32) asm volatile("barrier.sync 1;"); // stuck
  else asm volatile("barrier.sync 2;");
}

__global__ void endless(volatile float *out) {
  while (*out == 0) {} // endless
}

__global__ void sampled(float *out, cudaTextureObject_t image) {
  if (threadIdx.x == 3) *out = tex1Dfetch<float>(image, 0); // sampled
}

int main() {}
