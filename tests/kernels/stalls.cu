// Hangs as libraries and tuned kernels have them. argv[1] names one.
#include <cooperative_groups.h>
#include <cuda/barrier>
#include <string.h>
namespace cg = cooperative_groups;

#define PAD 1

// Only the first thread of a warp arrives, and stage 1 expects one warp too many.
__global__ void stages(int *data, int turns) {
  __shared__ cuda::barrier<cuda::thread_scope_block> even, odd;
  if (threadIdx.x == 0) init(&even, 2), init(&odd, 3);
  __syncthreads();
  int sum = 0;
#pragma unroll 1
  for (int turn = 0; turn < turns; turn++) {
    auto &own = turn % 2 ? odd : even;
    if (threadIdx.x % 32 == 0) (void)own.arrive();
    own.wait_parity(turn / 2 % 2); // stage waits
    sum += data[turn];
  }
  data[threadIdx.x] = sum;
}

__global__ void arrival(int *data, int turns) {
  __shared__ cuda::barrier<cuda::thread_scope_block> gate;
  if (threadIdx.x == 0) init(&gate, blockDim.x + 5);
  __syncthreads();
  int sum = 0;
  for (int turn = 0; turn < turns; turn++) {
    gate.arrive_and_wait(); // all arrive
    sum += data[turn];
  }
  data[threadIdx.x] = sum;
}

__device__ int locks[2] = {0, 9};

__global__ void lock(int *data) {
  if (threadIdx.x == 0)
    while (atomicCAS(&locks[1], 0, 1) != 0) __nanosleep(100); // takes the lock
  cg::this_thread_block().sync(); // waits for the holder
  data[threadIdx.x]++;
}

__global__ void leaver(int *data) {
  if (blockIdx.x == 2) return;
  cg::this_grid().sync(); // grid meets
  data[0] = 1;
}

// The counter lies in a buffer that no argument points to.
__global__ void counted(int *data, int offset) {
  if (blockIdx.x == 2) return;
  int *counter = data + offset;
  if (threadIdx.x == 0) atomicAdd(counter, 1);
  while (*(volatile int *)counter < gridDim.x) {} // counts
}

template <class T, int SIDE> __global__ void tiled(int *data) {
  __shared__ T tile[SIDE][SIDE + PAD];
  tile[threadIdx.x / SIDE][threadIdx.x % SIDE] = threadIdx.x + 0.5f;
  __syncthreads();
  while (*(volatile T *)&tile[1][2] > 0) {} // reads the tile
  data[threadIdx.x] = tile[data[0]][data[1]];
}

int main(int, char **argv) {
  int *data, *other;
  cudaMalloc(&data, 1024), cudaMalloc(&other, 1024);
  cudaMemset(data, 0, 1024), cudaMemset(other, 0, 1024);
  void *arguments[] = {&data};
  auto is = [&](const char *name) { return !strcmp(argv[1], name); };
  if (is("stages")) stages<<<1, 64>>>(data, 4);
  if (is("arrival")) arrival<<<1, 64>>>(data, 4);
  if (is("lock")) lock<<<1, 96>>>(data);
  if (is("leaver")) cudaLaunchCooperativeKernel((void *)leaver, 3, 32, arguments);
  if (is("counted")) counted<<<3, 32>>>(data, other - data);
  if (is("inside")) counted<<<3, 32>>>(data, 200);
  if (is("tiled")) tiled<float, 8><<<1, 64>>>(data);
  return cudaDeviceSynchronize();
}
