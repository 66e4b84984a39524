// Cooperative groups, whose large tiles meet in the driver's part of shared memory.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;

__global__ void groups(int *out) {
  cg::thread_block block = cg::this_thread_block();
  int me = block.thread_rank(), *own = out + 4 * me;
  own[0] = cg::reduce(cg::tiled_partition<64>(block), me, cg::plus<int>());
  own[1] = cg::inclusive_scan(cg::tiled_partition<8>(block), 1);
  own[2] = cg::labeled_partition(cg::tiled_partition<32>(block), me % 2).size();
  if (me % 4 == 1) own[3] = cg::coalesced_threads().thread_rank();
}

// With -G, its stack holds just these 24 bytes, and a GPU puts them 8 off a multiple of 16.
__global__ void lopsided(int *out) {
  int cells[6];
  asm volatile("st.v4.u32 [%0], {1, 2, 3, 4};" ::"l"(cells) : "memory");
  *out = cells[0];
}

int main() {}
