// With a count, launches `tick` so often. With `late` and a count, a kernel fails after so many
// naps, while the host allocates.
#include <cassert>
#include <cstdio>
#include <cstdlib>

__global__ void tick(int *total, int turn) {
  atomicAdd(total, turn); // ticking
}

__global__ void tock(int *total) { *total = 0; }

__global__ void doze(int naps) {
  while (naps--) __nanosleep(100000);
  assert(threadIdx.x != 9); // dozing
}

int main(int count, char **words) {
  int *total, times = atoi(words[count - 1]);
  if (count == 2 && times <= 0 && cudaSetDevice(99) && times < 0) return 1; // no such GPU
  cudaMalloc(&total, 4);
  if (count > 2) {
    doze<<<1, 32>>>(times); // dozes
    for (int i = 0; i < 5; ++i) cudaMalloc(&total, 4 << 20);
  }
  for (int turn = 1; count == 2 && turn <= times; ++turn) {
    tick<<<4, 64>>>(total, turn); // ticks
    if (turn % 2) tock<<<1, 1>>>(total);
  }
  return cudaDeviceSynchronize() != cudaSuccess;
}
