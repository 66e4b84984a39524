// Kernels that launch kernels. "tree" adds up a range by halves, in streams and with tail launches.
// "loop" launches in a loop, and "crowd" launches more than can be pending. It is built with -rdc=true.
#include <cstdio>
#include <cstring>

struct Range {
  short first, count;
};

__global__ void join(long *sums, int node) { sums[node] = sums[2 * node] * 3 + sums[2 * node + 1]; }

template <int Step> __global__ void split(Range range, long *sums, int node) {
  if (range.count == 1) {
    sums[node] = Step * range.first;
    return;
  }
  short half = range.count / 2;
  cudaStream_t stream;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  join<<<1, 1, 0, cudaStreamTailLaunch>>>(sums, node);
  split<Step><<<1, 1, 0, stream>>>({range.first, half}, sums, 2 * node);
  split<Step><<<1, 1, 0, cudaStreamFireAndForget>>>({short(range.first + half), half}, sums, 2 * node + 1);
  cudaStreamDestroy(stream);
}

static __global__ void count(long *sums) { sums[1]++; }

__global__ void repeat(long *sums, int times) {
#pragma unroll 1
  for (int turn = 0; turn < times; turn++) count<<<1, 1>>>(sums);
}

__global__ void crowd(long *sums) { count<<<1, 1>>>(sums); }

int main(int, char **argv) {
  long *sums, sum;
  cudaMalloc(&sums, 64 * sizeof sum);
  cudaMemset(sums, 0, 64 * sizeof sum);
  if (!strcmp(argv[1], "tree")) split<7><<<1, 1>>>({5, 16}, sums, 1);
  if (!strcmp(argv[1], "loop")) repeat<<<1, 1>>>(sums, 5);
  if (!strcmp(argv[1], "crowd")) crowd<<<10, 250>>>(sums);
  cudaError_t status = cudaMemcpy(&sum, sums + 1, sizeof sum, cudaMemcpyDeviceToHost);
  printf("%ld, %s\n", sum, cudaGetErrorString(status));
}
