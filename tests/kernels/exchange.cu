// A barrier inside a call. Usage: exchange BLOCKS
#include <cstdlib>

__device__ __noinline__ int mirrored(int own) {
  __shared__ int tile[64];
  tile[threadIdx.x] = own;
  __syncthreads();
  return tile[63 - threadIdx.x]; // read
}

__global__ void exchange(int *out) {
  int own = 3 * threadIdx.x; // own
  int other = mirrored(own);
  out[blockIdx.x * 64 + threadIdx.x] = other;
}

int main(int, char **argv) {
  int *out, blocks = atoi(argv[1]);
  cudaMalloc(&out, blocks * 64 * sizeof(int));
  exchange<<<blocks, 64>>>(out);
  return cudaDeviceSynchronize();
}
