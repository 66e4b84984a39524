// Variables set on one branch, on both, or in a switch.
#include "../harness.h"

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  int me = threadIdx.x;
  int one_side, both, never;
  int base = in[me]; //@
  if (me & 1) { //@
    one_side = base * 2; //@
    both = 1; //@
    base += 5; //@
  } else {
    base -= 3; //@
    both = base; //@
    out[me] = both; //@
  }
  int copy = both; //@
  int picked = 0; //@
  switch (me % 4) {
  case 0:
    picked = 10; //@
    break;
  case 1:
    picked = copy + 1; //@
  case 2:
    picked += 7; //@
    break;
  default:
    copy = -copy; //@
  }
  float level = me > 2 ? real[me] : 0.5f; //@
  if (me == 5) { //@
    out[me] = picked; //@
    return;
  }
  if (me & 1) //@
    picked += one_side; //@
  never = picked + copy; //@
  out[me] = never + (int)level + n; //@
}
