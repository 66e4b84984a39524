// Arrays and structs on the stack, filled a piece at a time.
#include "../harness.h"

struct Pair { int key; float weight; };
struct Box { char tag; Pair pair; short sides[3]; double volume; };

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  int me = threadIdx.x;
  int fixed[4];
  Box box;
  fixed[0] = me; //@
  fixed[2] = in[me]; //@
  box.tag = 'a' + me; //@
  box.pair.key = fixed[2]; //@
  if (me > 2) //@
    box.pair.weight = real[me]; //@
  fixed[1] = fixed[3] = 9; //@
  box.pair.weight = 1.5f; //@
  box.sides[0] = 2; //@
  box.sides[1] = 3; //@
  box.sides[2] = me; //@
  box.volume = box.sides[0] * box.sides[1] * box.sides[2]; //@
  int looped[3];
  for (int i = 0; i < 3; ++i) {
    Pair local;
    local.key = fixed[i] + 1; //@
    local.weight = i; //@
    looped[i] = local.key * 2; //@
  }
  Pair copy = box.pair; //@
  int grid[2][2] = {{me, 1}, {2, copy.key}}; //@
  grid[me & 1][1] += looped[me % 3]; //@
  out[me] = grid[0][1] + grid[1][1] + (int)box.volume; //@
}
