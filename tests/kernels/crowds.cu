// Hangs that depend on which blocks are on the GPU. argv[1] names one.
#include <cooperative_groups.h>
#include <string.h>
namespace cg = cooperative_groups;

// It holds VALUES registers while it waits.
template <int VALUES> __global__ void meet(unsigned *arrived, volatile float *data, int stayers) {
  if (blockIdx.x >= stayers) return;
  float held[VALUES];
#pragma unroll
  for (int i = 0; i < VALUES; i++) held[i] = data[i];
  if (threadIdx.x == 0) {
    atomicAdd(arrived, 1);
    while (*(volatile unsigned *)arrived < gridDim.x) {}
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < VALUES; i++) data[i] = held[i];
}

// One block never ends, while the others come and go.
__global__ void straggler(volatile unsigned *flag) {
  if (blockIdx.x == 5) while (*flag == 0) {}
  for (auto start = clock64(); clock64() - start < 20000000;) {}
}

__global__ void brief() {
  for (auto start = clock64(); clock64() - start < 100000000;) {}
}

__global__ void announced(volatile int *started) {
  while (true) *started = 1;
}

// The compiler keeps a copy of each barrier out of line, for warps that have diverged.
__global__ void rounds(float *data, int count) {
  cg::grid_group grid = cg::this_grid();
  for (int i = threadIdx.x; i < count; i += blockDim.x) data[i] = i;
  grid.sync(); // first meeting
  for (int round = 0; round < count; round++) {
    if (round == 2 && blockIdx.x == 1) break;
    for (int i = threadIdx.x; i < count; i += blockDim.x) data[i] *= 2;
    grid.sync(); // left waiting
    for (int i = threadIdx.x; i < count; i += blockDim.x) data[i] += 1;
    grid.sync(); // last meeting
  }
}

int main(int, char **argv) {
  unsigned *arrived;
  float *data;
  int multiprocessors;
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
  cudaMalloc(&arrived, 4), cudaMemset(arrived, 0, 4), cudaMalloc(&data, 1024);
  auto is = [&](const char *name) { return !strcmp(argv[1], name); };
  auto launch = [&](auto kernel, int threads) {
    int each;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, 0);
    int blocks = each * multiprocessors + 7;
    kernel<<<blocks, threads>>>(arrived, data, is("early") ? multiprocessors : blocks);
  };
  if (is("warps")) launch(meet<1>, 512);
  if (is("blocks") || is("early")) launch(meet<1>, 32);
  if (is("registers")) launch(meet<150>, 96);
  if (is("straggler")) straggler<<<1000000, 32, 48 << 10>>>(arrived);
  if (is("cooperative")) {
    int *started;
    cudaMallocHost(&started, 4), *started = 0;
    void *arguments[] = {&started};
    cudaLaunchCooperativeKernel((void *)announced, 3, 32, arguments);
    while (!*(volatile int *)started) {}
    cudaDeviceSynchronize(); // has started
  }
  if (is("rounds")) {
    int count = 200;
    void *arguments[] = {&data, &count};
    cudaLaunchCooperativeKernel((void *)rounds, 3, 64, arguments);
  }
  while (is("relaunch")) brief<<<1, 32>>>(), brief<<<1, 32>>>(), cudaDeviceSynchronize();
  return cudaDeviceSynchronize();
}
