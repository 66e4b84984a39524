// A kernel fails its assert, in thread 5, while the host allocates.
#include <cassert>
#include <cstdio>
#include <cstdlib>
__global__ void late(int naps) {
  for (int i = 0; i < naps; ++i) __nanosleep(100000);
  assert(threadIdx.x != 5);
}
int main(int, char **argv) {
  void *p;
  cudaMalloc(&p, 256);
  late<<<1, 32>>>(atoi(argv[1]));
  for (int i = 0; i < 5; ++i) cudaMalloc(&p, 4 << 20);
  cudaError_t status = cudaDeviceSynchronize();
  printf("%s\n", cudaGetErrorString(status));
  return status != cudaSuccess;
}
