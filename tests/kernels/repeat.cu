// Thread 0 takes five turns in each of three launches, and they all look alike in its registers.
__device__ int turns;

__device__ __noinline__ bool again() { return threadIdx.x == 0 && ++turns % 5; }

__global__ void repeat(int *out) {
  if (threadIdx.x >= 32)
    out[1] = 1; // alone
  do {
    out[0] = 1; // turn
  } while (again());
} // end

int main() {
  int *out;
  cudaMalloc(&out, 2 * sizeof(int));
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  repeat<<<1, 64, 0, stream>>>(out);
  cudaStreamEndCapture(stream, &graph);
  cudaGraphInstantiate(&ready, graph, 0);
  for (int i = 0; i < 3; ++i) cudaGraphLaunch(ready, stream);
  return cudaDeviceSynchronize();
}
