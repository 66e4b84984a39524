// Does the work that its argument names: a product, many launches, or copies, which it times itself.
#include "kernels.cu"
#include <chrono>
#include <cstdio>
#include <cstring>
#include <vector>

__global__ void tick(int *counts) { counts[threadIdx.x] += 1; }

template <class Work> double best_seconds(int runs, Work work) {
  double best = 1e9;
  while (runs-- > 0) {
    auto start = std::chrono::steady_clock::now();
    work(), cudaDeviceSynchronize();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

int main(int, char **argv) {
  const int n = 512, launches = 10000;
  const size_t bytes = 256 << 20;
  std::vector<float> input(n * n);
  for (int i = 0; i < n * n; ++i) input[i] = i % 7;
  float *a, *out;
  int *counts, count;
  char *buffer;
  cudaMalloc(&a, 4 * n * n), cudaMalloc(&out, 4 * n * n), cudaMalloc(&counts, 128);
  cudaMemcpy(a, input.data(), 4 * n * n, cudaMemcpyHostToDevice), cudaMemset(counts, 0, 128);
  if (!strcmp(argv[1], "product")) {
    product<<<dim3(32, 32), dim3(16, 16)>>>(a, a, out, n);
  } else if (!strcmp(argv[1], "launches")) {
    for (int i = 0; i < launches; ++i) tick<<<1, 32>>>(counts);
    cudaMemcpy(&count, counts, 4, cudaMemcpyDeviceToHost);
    if (count != launches) return 1;
  } else {
    std::vector<char> from(bytes, 1), to(bytes, 2);
    cudaMalloc(&buffer, bytes);
    double plain = best_seconds(5, [&] { memcpy(to.data(), from.data(), bytes); });
    double up = best_seconds(5, [&] { cudaMemcpy(buffer, from.data(), bytes, cudaMemcpyHostToDevice); });
    double down = best_seconds(5, [&] { cudaMemcpy(to.data(), buffer, bytes, cudaMemcpyDeviceToHost); });
    printf("copies of 256 MiB: memcpy %.3f s; to the device %.2f times that, and back %.2f\n", plain, up / plain, down / plain);
  }
  return cudaDeviceSynchronize() != cudaSuccess;
}
