// Built with -rdc, together with linked_part.cu. Each file has an `offset` and a string of its own.
#include <cstdio>

extern __device__ int calls;
__device__ int scale(int value);

static __device__ __noinline__ int offset(int value) { return 3 * value + 1000; }

__global__ void apply(int *out) {
  int me = threadIdx.x;
  out[me] = scale(me) + offset(me);
  __syncthreads();
  if (me == 3) printf("main %d\n", me);
}

int main() {
  int *out, count;
  cudaMallocManaged(&out, 4 * sizeof(int));
  apply<<<1, 4>>>(out);
  cudaDeviceSynchronize();
  cudaMemcpyFromSymbol(&count, calls, sizeof(int));
  printf("%d %d %d %d, %d calls\n", out[0], out[1], out[2], out[3], count);
}
