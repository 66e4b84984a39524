// Kernels on four streams. Some start while others stand at a breakpoint.
__global__ void stamp(int *out, int tag, int delay) {
  int mark = tag * 2 + blockIdx.x;
  for (int i = 0; i < delay; ++i) out[0] = i;
  out[threadIdx.x] = mark; // stamped
  out[threadIdx.x] += 1;
}

int main() {
  int *out, tag = 0;
  cudaMalloc(&out, 48 * sizeof(int));
  for (int round = 0; round < 6; ++round) {
    for (int i = 0; i < 4; ++i) {
      cudaStream_t stream;
      cudaStreamCreate(&stream);
      stamp<<<2, 48, 0, stream>>>(out, tag++, round % 3 * i * 300);
    }
    cudaDeviceSynchronize();
  }
}
