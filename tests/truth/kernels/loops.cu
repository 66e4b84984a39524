// Nested loops, break, continue, and variables declared in a loop body.
#include "../harness.h"

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  int me = threadIdx.x;
  int total = 0; //@
  int last;
  for (int i = 0; i < 2 + me % 2; ++i) {
    int row = in[i + me]; //@
    int fresh;
    if (row % 3 == 0) //@
      continue;
    for (int j = 0; j < 2; ++j) {
      int cell = row * (j + 1); //@
      total += cell; //@
      if (total > 300) //@
        break;
    }
    fresh = total - row; //@
    last = fresh; //@
  }
  int a = 1, b = me;
  int rounds = 0; //@
  do {
    int held = a; //@
    a = b; //@
    b = held + b; //@
  } while (++rounds < 3);
  while (true) {
    int half = total / 8; //@
    if (half < 4) //@
      break;
    total = half; //@
  }
  last = a + b; //@
  out[me] = total + last; //@
}
