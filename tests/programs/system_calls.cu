// Reads and writes files with memory that a kernel may still be using. With "race" the system
// calls use the kernel's own bytes, and otherwise the rest of its page. "pinned" chooses that memory.
#include <cstdio>
#include <cstring>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

constexpr int BYTES = 16384;

__global__ void fill(char *bytes) { bytes[threadIdx.x] = 'k'; }

int main(int, char **argv) {
  char *memory;
  if (strstr(argv[1], "pinned")) cudaMallocHost(&memory, 2 * BYTES);
  else cudaMallocManaged(&memory, 2 * BYTES);
  char *used = strstr(argv[1], "race") ? memory : memory + 256;
  memset(memory, 'h', 2 * BYTES);
  int ends[2], file = fileno(tmpfile());
  FILE *stream = tmpfile();
  socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
  iovec part = {used, 8};
  // The stream has no buffer, so the library passes these addresses straight to the system.
  setvbuf(stream, nullptr, _IONBF, 0);
  fill<<<1, 256>>>(memory);
  printf("%zu", fwrite(used, 1, BYTES, stream));  // the first use
  rewind(stream);
  printf(" %zu", fread(used, 1, BYTES, stream));
  printf(" %zd", pwrite(file, used, 4, 0));
  printf(" %zd", readv(file, &part, 1));
  printf(" %zd", send(ends[0], used, 5, 0));
  printf(" %zd", read(ends[1], used, 64));
  printf(" %d\n", fstat(file, (struct stat *)used));
  return cudaDeviceSynchronize();
}
