// Kernels that wait for a flag that nobody sets, and one that is only slow. argv[1] names one.
#include <cooperative_groups.h>
#include <string.h>
namespace cg = cooperative_groups;

__device__ void await(volatile int *flag) {
  while (*flag != 1) {} // polls
}

__global__ void lanes(int *flag) {
  if (threadIdx.x >= 20) await(flag + 3);
  flag[8 + threadIdx.x] = __shfl_xor_sync(~0u, flag[8 + threadIdx.x], 16); // shuffles
}

__global__ void __cluster_dims__(2, 1, 1) cluster(int *flag) {
  if (blockIdx.x == 1) await(flag + 3); // cluster starts
  cg::this_cluster().sync(); // cluster meets
  flag[8] = 1;
}

__global__ void grid(int *flag) {
  if (blockIdx.x == 2) await(flag + 3);
  cg::this_grid().sync(); // grid meets
  flag[8] = 1;
}

__global__ void slow(int *flag) {
  for (auto start = clock64(); clock64() - start < 20000000;) {}
  flag[8] = 1;
}

int main(int, char **argv) {
  int host[64] = {0, 0, 0, 7}, *flag;
  cudaMalloc(&flag, sizeof host), cudaMemcpy(flag, host, sizeof host, cudaMemcpyHostToDevice);
  void *arguments[] = {&flag};
  if (!strcmp(argv[1], "lanes")) lanes<<<1, 32>>>(flag);
  if (!strcmp(argv[1], "cluster")) cluster<<<2, 32>>>(flag);
  if (!strcmp(argv[1], "grid")) cudaLaunchCooperativeKernel((void *)grid, 3, 32, arguments);
  if (!strcmp(argv[1], "slow")) slow<<<1000000, 32, 48 << 10>>>(flag);
  return cudaDeviceSynchronize();
}
