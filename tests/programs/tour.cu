// A small program to step through, from the host into its kernels and back.
#include <cstdio>

__global__ void scale(int *values, int factor) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int before = values[i];
  int after = before * factor;
  values[i] = after;
  if (i == 0) printf("scaled by %d\n", factor);
}

int main() {
  int host[128], *values, sum = 0;
  for (int i = 0; i < 128; ++i) host[i] = i;
  cudaMalloc(&values, sizeof host);
  cudaMemcpy(values, host, sizeof host, cudaMemcpyHostToDevice);
  for (int factor = 2; factor <= 4; ++factor) {
    scale<<<4, 32>>>(values, factor);
    sum += factor;
  }
  cudaMemcpy(host, values, sizeof host, cudaMemcpyDeviceToHost);
  printf("the last value is %d\n", host[127]);
  return sum != 9;
}
