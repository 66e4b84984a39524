// Kernels and the host both print. The driver prints a kernel's text when the host next waits, and the
// host never waits for the last launch.
#include <cstdio>

__global__ void speak(int turn, int *turns) {
  printf("the kernel's turn %d\n", turn);
  *turns = turn;
}

int main() {
  int *turns, last;
  cudaMalloc(&turns, sizeof last);
  speak<<<1, 1>>>(1, turns);
  printf("before a wait\n");
  cudaDeviceSynchronize();
  speak<<<1, 1>>>(2, turns);
  printf("before a copy\n");
  cudaMemcpy(&last, turns, sizeof last, cudaMemcpyDeviceToHost);
  speak<<<1, 1>>>(3, turns);
  printf("at the end\n");
}
