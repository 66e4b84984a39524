// Kernels that need what a host would set up: a struct, a constant and dynamic shared memory.
struct Row { int n; float *cells; };
__global__ void by_value(Row r) { if (threadIdx.x < r.n) r.cells[threadIdx.x] = 1; }

__constant__ float taps[2];
__global__ void filter(float *v) { v[threadIdx.x] *= taps[0] + taps[1]; }

__global__ void staged(float *v) {
  extern __shared__ float stage[];
  stage[threadIdx.x] = v[threadIdx.x];
}
