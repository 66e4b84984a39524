// A long loop in every thread. Usage: loop BLOCKS
#include <cstdlib>

__global__ void count(int *out) {
  int sum = blockIdx.x;
  for (int i = 0; i < 2000; ++i) {
    sum += i; // added
    sum += 2;
    sum -= 1;
    sum -= 1;
  }
  out[threadIdx.x] = sum;
}

int main(int, char **argv) {
  int *out;
  cudaMalloc(&out, 32 * sizeof(int));
  for (int launch = 0; launch < 2; ++launch) count<<<atoi(argv[1]), 32>>>(out);
  return cudaDeviceSynchronize();
}
