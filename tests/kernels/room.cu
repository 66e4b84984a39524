// "measure" prints how many MiB of the GPU it has taken. "fill_first" and "fill_later" take nearly all
// that was free at the start, before or after a launch, and print the last error.
#include <cstdio>
#include <string>

__global__ void count(int *cells) { cells[blockIdx.x * blockDim.x + threadIdx.x] = threadIdx.x; }
__global__ void add(const int *in, int *out) {
  size_t i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] += in[i];
}

size_t free_bytes() {
  size_t free, total;
  cudaMemGetInfo(&free, &total);
  return free;
}

int main(int, char **argv) {
  const size_t CELLS = 1 << 28, BYTES = CELLS * sizeof(int);
  std::string mode = argv[1];
  size_t at_start = free_bytes(), spare = at_start - 2 * BYTES - BYTES / 2;
  int *in, *out, *rest;
  cudaMalloc(&in, BYTES), cudaMalloc(&out, BYTES);
  if (mode == "fill_first") cudaMalloc(&rest, spare);
  count<<<CELLS / 256, 256>>>(in), count<<<CELLS / 256, 256>>>(out);
  if (mode == "fill_later") cudaMalloc(&rest, spare);
  add<<<CELLS / 256, 256>>>(in, out);
  cudaDeviceSynchronize();
  if (mode == "measure") printf("%zu\n", (at_start - free_bytes()) >> 20);
  else puts(cudaGetErrorString(cudaGetLastError()));
}
