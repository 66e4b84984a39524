// Host variables that gdb would show wrongly.
#include <sys/mman.h>

int main(void) {
  // The driver sets the addresses of device memory aside in this way.
  int *reserved = mmap(0, 4 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int squares[300], total = 0;
  for (int i = 0; i < 300; ++i) { // head
    squares[i] = i * i; // body
  }
  for (int i = 0; i < 900000; ++i) { // second
    total ^= i; // adding
  }
  return !reserved + !total + squares[0]; // end
}
