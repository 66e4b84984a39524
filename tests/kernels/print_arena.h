// Included before a truth kernel, it has the program print all its memory when the kernel has ended.
#include <cstdio>
#include <cuda_runtime.h>

template <class Arena> cudaError_t print_arena(const Arena *arena) {
  unsigned words[sizeof(Arena) / 4];
  cudaError_t status = cudaMemcpy(words, arena, sizeof words, cudaMemcpyDeviceToHost);
  printf("memory");
  for (unsigned word : words) printf(" %x", word);
  printf("\n");
  return status;
}

#define cudaDeviceSynchronize() print_arena(arena)
