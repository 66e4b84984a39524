// An ordinary file, with a host header and a `main`.
#include <stdio.h>
__global__ void twice(float *v) {
  v[threadIdx.x] *= 2;
}
int main() {
  float *v;
  cudaMallocManaged(&v, 32 * sizeof *v);
  twice<<<1, 32>>>(v);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
