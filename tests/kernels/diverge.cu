// A warp that splits three ways: lanes that leave early, lanes that recurse, lanes that wait.
#include <cstdio>

__device__ __noinline__ int fibonacci(int k) {
  if (k < 2) return k; // fibonacci-entry
  return fibonacci(k - 1) + fibonacci(k - 2);
}

__global__ void diverge(int *out) {
  int lane = threadIdx.x % 32;
  int square = lane * lane;
  if (lane % 8 == 7) return; // leave
  int result = 0; // after-leave
  if (lane % 2) { // split
    result = fibonacci(8 + lane % 3); // odd
    result += 1000; // odd-done
  } else {
    result = fibonacci(8 + lane % 3); // even
    result += 2000; // even-done
  }
  out[blockIdx.x * blockDim.x + threadIdx.x] = result + square; // joined
}

int main() {
  int *out;
  cudaMalloc(&out, 128 * sizeof(int));
  diverge<<<2, 64>>>(out);
  printf("status %s\n", cudaGetErrorString(cudaDeviceSynchronize()));
}
