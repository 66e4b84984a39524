// Races that `check` on the CPU cannot see. "threads": one host thread uses a result that only
// another has waited for. "busy": the host reads pinned memory that a copy fills, after it has used
// the rest of that page very often. With "page" it has done so only once, and the race is seen.
#include <cstring>
#include <thread>
#include <unistd.h>

__global__ void add(int *values) { values[threadIdx.x] += 1; }

int main(int, char **argv) {
  int *values, *pinned;
  cudaStream_t first, second;
  cudaMalloc(&values, 128), cudaMemset(values, 0, 128), cudaMallocHost(&pinned, 8192);
  cudaStreamCreate(&first), cudaStreamCreate(&second);
  if (!strcmp(argv[1], "threads")) {
    std::thread worker([&] { add<<<1, 32, 0, first>>>(values), cudaStreamSynchronize(first); });
    sleep(1);
    add<<<1, 32, 0, second>>>(values);
    worker.join();
  } else {
    cudaMemcpyAsync(pinned, values, 128, cudaMemcpyDeviceToHost, first);
    for (int i = strcmp(argv[1], "busy") ? 1 : 100000; i > 0; --i) ((volatile int *)pinned)[100] = i;
    volatile int early = pinned[0];
  }
  return cudaDeviceSynchronize();
}
