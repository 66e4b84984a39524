// One template kernel, launched in three dimensions on two streams and then twice from a graph.
// It is built as a program, or as a shared library.
#include <cooperative_groups.h>
#include <cstdio>

template <class T> __global__ void stamp(T *out, T tag) {
  auto block = cooperative_groups::this_thread_block();
  int rank = block.thread_rank();
  T mark = tag + rank + 100 * blockIdx.y;
  block.sync();
  out[rank] = mark; // stamped
}

extern "C" int launch_all() {
  int *out;
  cudaMalloc(&out, 48 * sizeof(int));
  cudaStream_t streams[2];
  dim3 grid(1, 2), block(4, 3, 4);
  for (int i = 0; i < 2; ++i) {
    cudaStreamCreate(&streams[i]);
    stamp<<<grid, block, 0, streams[i]>>>(out, 1000 * (i + 1));
  }
  cudaDeviceSynchronize();
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal);
  stamp<<<grid, block, 0, streams[0]>>>(out, 3000);
  cudaStreamEndCapture(streams[0], &graph);
  cudaGraphInstantiate(&ready, graph, 0);
  for (int i = 0; i < 2; ++i) cudaGraphLaunch(ready, streams[0]);
  return cudaDeviceSynchronize();
}

int main() { return launch_all(); }
