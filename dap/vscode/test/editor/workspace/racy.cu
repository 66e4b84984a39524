#include <cstdio>

__global__ void shift(const float *in, float *out) {
  __shared__ float tile[64];
  int me = threadIdx.x;
  tile[me] = in[me];  // writes the tile
  out[me] = tile[(me + 33) % 64];  // reads the tile
}

int main() {
  float *in, *out;
  cudaMalloc(&in, 256);
  cudaMalloc(&out, 256);
  cudaMemset(in, 0, 256);
  shift<<<1, 64>>>(in, out);
  printf("%s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
