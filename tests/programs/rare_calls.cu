// Makes a rare kind of system call on a pinned page, beside the bytes that a copy is filling.
// With "elsewhere" the call uses other memory.
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <unistd.h>

__global__ void fill(int *values) { values[threadIdx.x] = 1; }

int main(int, char **argv) {
  int *values, zeros = open("/dev/zero", O_RDONLY);
  char *pinned, other[8];
  cudaMalloc(&values, 128), cudaMallocHost(&pinned, 4096);
  fill<<<1, 32>>>(values);
  cudaMemcpyAsync(pinned, values, 128, cudaMemcpyDeviceToHost);
  iovec beside = {pinned + 1024, 8};
  long result = -1;
  if (!strcmp(argv[1], "numbered")) result = syscall(SYS_read, zeros, beside.iov_base, 8);
  if (!strcmp(argv[1], "elsewhere")) result = syscall(SYS_read, zeros, other, 8, 0, 0);
  if (!strcmp(argv[1], "vector")) result = preadv2(zeros, &beside, 1, -1, 0);
  if (!strcmp(argv[1], "result")) result = uname((utsname *)beside.iov_base);
#ifdef INLINE
  asm volatile("syscall"
               : "=a"(result)
               : "a"(SYS_read), "D"(zeros), "S"(beside.iov_base), "d"(8)
               : "rcx", "r11", "memory");
#endif
  fputs(result >= 0 ? "the call has worked\n" : "the call has failed\n", stderr);
  return cudaDeviceSynchronize();
}
