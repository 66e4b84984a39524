// A kernel's first launch comes while another stream captures a graph.
__global__ void stamp(int *out, int tag) {
  int me = threadIdx.x;
  out[me] = tag; // stamped
}

int main() {
  int *out;
  cudaStream_t captured, plain;
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cudaMalloc(&out, sizeof(int));
  cudaStreamCreateWithFlags(&captured, cudaStreamNonBlocking), cudaStreamCreate(&plain);
  cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed);
  stamp<<<1, 1, 0, captured>>>(out, 2);
  stamp<<<1, 1, 0, plain>>>(out, 1);
  // cuda-gdb can miss a kernel that runs while a graph is made.
  cudaStreamSynchronize(plain);
  if (cudaStreamEndCapture(captured, &graph) || cudaGraphInstantiate(&ready, graph, 0)) return 1;
  cudaGraphLaunch(ready, plain);
  return cudaDeviceSynchronize();
}
