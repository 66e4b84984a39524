// Copies 20 MB to an odd place on the device and back, and counts the words that are out of place.
#include <cstdio>
#include <vector>

__managed__ int wrong_on_device;

__global__ void sample(const int *words, int step) {
  int index = threadIdx.x * step;
  if (words[index] != index) atomicAdd(&wrong_on_device, 1);
}

int main() {
  const int count = 5000000;
  std::vector<int> sent(count), received(count);
  for (int i = 0; i < count; ++i) sent[i] = i;
  int *words, wrong_on_host = 0;
  cudaMalloc(&words, (count + 3) * sizeof(int));
  cudaMemcpy(words + 3, sent.data(), count * sizeof(int), cudaMemcpyHostToDevice);
  sample<<<1, 1000>>>(words + 3, count / 1000);
  cudaMemcpy(received.data(), words + 3, count * sizeof(int), cudaMemcpyDeviceToHost);
  for (int i = 0; i < count; ++i) wrong_on_host += received[i] != i;
  printf("%d wrong on the device, %d wrong on the host\n", wrong_on_device, wrong_on_host);
}
