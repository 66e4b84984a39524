// Kernels that synchronise rightly and wrongly by PTX's memory model. They are launched as those of
// silent.cu: 4 blocks of 128 threads, with in[i] == i.
#include <cuda/atomic>
#include <cuda/barrier>

#define KERNEL(name) __global__ void name(const float *in, float *out)
#define T ((int)threadIdx.x)
#define ME ((int)(blockIdx.x * blockDim.x + threadIdx.x))
#define PTX(text) asm volatile(text ::: "memory")
#define VOLATILE(place) (*(volatile int *)&(place))

using cuda::memory_order_acquire, cuda::memory_order_relaxed, cuda::memory_order_release;
using DeviceAtomic = cuda::atomic_ref<int, cuda::thread_scope_device>;
using BlockAtomic = cuda::atomic_ref<int, cuda::thread_scope_block>;

__device__ int flag, other_flag, flags[256];

// A value is handed from one block to another.

#define HAND_OVER(name, release, acquire) \
  KERNEL(name) { \
    if (ME == 0) { out[0] = 11; release; atomicExch(&flag, 1); } \
    if (ME == 128) { while (atomicAdd(&flag, 0) == 0) {} acquire; out[1] = out[0]; } \
  }
HAND_OVER(fenced_over, __threadfence(), __threadfence())
HAND_OVER(system_fence, __threadfence_system(), PTX("fence.acq_rel.gpu;"))
HAND_OVER(block_fence, __threadfence_block(), __threadfence()) // block fence
HAND_OVER(cluster_fence, PTX("fence.acq_rel.cluster;"), __threadfence()) // cluster fence
HAND_OVER(proxy_fence, PTX("fence.proxy.async;"), __threadfence()) // proxy fence
HAND_OVER(no_acquire, __threadfence(), PTX("")) // no acquire
HAND_OVER(narrow_acquire, __threadfence(), __threadfence_block()) // narrow acquire

KERNEL(volatile_over) {
  if (ME == 0) VOLATILE(out[0]) = 11, __threadfence(), atomicExch(&flag, 1);
  if (ME != 128) return;
  while (atomicAdd(&flag, 0) == 0) {}
  out[1] = VOLATILE(out[0]); // past the cache
}

KERNEL(never_waits) {
  if (ME == 0) out[0] = 7, __threadfence(), atomicExch(&flag, 1);
  if (ME == 128) {
    ((int *)out)[3] = atomicAdd(&flag, 0);
    __threadfence();
    out[2] = out[0]; // not waited for
  }
}

KERNEL(other_flag_relaxed) {
  if (ME == 0) {
    out[0] = 7;
    DeviceAtomic(flag).store(1, memory_order_release);
    DeviceAtomic(other_flag).store(1, memory_order_relaxed); // only relaxed
  } else if (ME == 128) {
    while (!DeviceAtomic(other_flag).load(memory_order_acquire)) {}
    out[1] = out[0]; // behind the other flag
  }
}

KERNEL(other_lane_acquires) {
  if (ME == 0) out[0] = 7, __threadfence(), atomicExch(&flag, 1);
  if (ME == 128) while (!DeviceAtomic(flag).load(memory_order_acquire)) {}
  if (ME == 129) out[1] = out[0]; // beside the waiter
}

#define LANE_PUBLISHES(name, meet) \
  KERNEL(name) { \
    if (ME < 32) { out[T] = 7; __threadfence(); meet; if (T == 0) atomicExch(&flag, 1); } \
    if (ME == 128) { while (atomicAdd(&flag, 0) == 0) {} __threadfence(); out[40] = out[5]; } \
  }
LANE_PUBLISHES(lane_publishes, __syncwarp())
LANE_PUBLISHES(lane_publishes_early, PTX("")) // has not met

// Each block waits for the one before, through more flags than a thread keeps apart.
KERNEL(relay) {
  if (T % 32 != 0) return;
  int turn = ME / 32;
  for (int i = 0; turn > 0 && i < 12; ++i)
    while (!DeviceAtomic(flags[12 * (turn - 1) + i]).load(memory_order_acquire)) {}
  out[turn] = turn > 0 ? out[0] + 1 : 1;
  for (int i = 0; i < 12; ++i) DeviceAtomic(flags[12 * turn + i]).store(1, memory_order_release);
}

KERNEL(many_flags) {
  if (ME < 200) out[ME] = 1, DeviceAtomic(flags[ME]).store(1, memory_order_release);
  if (ME != 384) return;
  for (int i = 0; i < 200; ++i) while (!DeviceAtomic(flags[i]).load(memory_order_acquire)) {}
  for (int i = 0; i < 200; ++i) out[300] += out[i];
}

// Each block overwrites what the one before has read, once that has raised a relaxed flag.
#define SHIFTED(name, early, late) \
  KERNEL(name) { \
    __shared__ float tile[128]; \
    float value = out[ME]; \
    early; \
    __syncthreads(); \
    if (T == 0) DeviceAtomic(flags[blockIdx.x]).store(1, memory_order_relaxed); \
    if (T == 0 && ME > 0) while (!DeviceAtomic(flags[blockIdx.x - 1]).load(memory_order_relaxed)) {} \
    __syncthreads(); \
    if (ME >= 128) out[ME - 128] = late; \
  }
SHIFTED(shifts_through_a_tile, tile[T] = value, tile[127 - T]) // read is complete
SHIFTED(shifts_from_registers, (void)tile, value) // read is in flight

// The block that ends last adds up.

KERNEL(last_block) {
  if (T != 0) return;
  out[blockIdx.x] = 1, __threadfence();
  if (atomicAdd(&flag, 1) == 3) out[4] = out[0] + out[1] + out[2]; // last block
}

KERNEL(rereads_its_ticket) {
  if (T != 0) return;
  volatile int *tickets = (int *)out + 8;
  out[blockIdx.x] = 1, __threadfence();
  tickets[blockIdx.x] = atomicAdd(&flag, 1);
  if (tickets[blockIdx.x] == 3) __threadfence(), out[4] = out[0] + out[1] + out[2];
}

// Locks. Block 0 comes first on the CPU, so it needs no acquire there, and block 1 no release.

#define LOCKED(name, acquire, release) \
  KERNEL(name) { \
    if (T != 0 || blockIdx.x > 1) return; \
    while (atomicCAS(&flag, 0, 1)) {} \
    if (blockIdx.x == 0) acquire; else __threadfence(); \
    VOLATILE(out[0]) = ME + 1; \
    if (blockIdx.x == 1) release; else __threadfence(); \
    atomicExch(&flag, 0); \
  }
LOCKED(fenced_lock, __threadfence(), __threadfence())
LOCKED(first_does_not_acquire, PTX(""), __threadfence()) // first unfenced
LOCKED(first_acquires_narrowly, __threadfence_block(), __threadfence()) // first narrow
LOCKED(last_does_not_release, __threadfence(), PTX("")) // last unfenced

KERNEL(lanes_lock) {
  while (atomicExch(&flag, 1)) {}
  __threadfence();
  out[0] += 1;
  __threadfence();
  VOLATILE(flag) = 0;
}

KERNEL(takes_turns) {
  if (T % 32 != 0) return;
  int turn = atomicAdd(&other_flag, 1);
  while (VOLATILE(flag) != turn) {}
  __threadfence();
  out[0] += 1;
  __threadfence();
  VOLATILE(flag) = turn + 1;
}

// Atomics and volatile accesses that nothing orders.

KERNEL(block_atomics) {
  if (T == 0) atomicAdd_block(out, in[ME]); // block atomic
}

KERNEL(own_block_atomics) { atomicAdd_block(out + blockIdx.x, in[ME]); }

KERNEL(one_block_atomic) {
  if (ME == 5) atomicAdd_block(out, 1); // the narrow one
  __syncthreads();
  atomicAdd(out, 1);
}

KERNEL(relaxed_stores) { DeviceAtomic(flag).store(ME, memory_order_relaxed); }

KERNEL(same_volatile) { VOLATILE(flag) = 1; }

KERNEL(resets_and_counts) {
  if (ME == 0) VOLATILE(flag) = 0; // reset late
  atomicAdd(&flag, 1);
}

KERNEL(who_wins) {
  __shared__ volatile int owner;
  owner = T; // last one wins
  __syncthreads();
  out[ME] = owner;
}

KERNEL(volatile_data) {
  if (ME == 0) VOLATILE(flag) = 5;
  if (ME == 128) out[0] = VOLATILE(flag); // either value
}

KERNEL(gives_up) {
  if (VOLATILE(flag) != 0) return; // looks for the end
  if (in[ME] == 300) VOLATILE(flag) = 1;
}

KERNEL(early_maximum) {
  atomicMax(&flag, ME);
  PTX("");
  out[ME] = flag; // not the maximum yet
}

KERNEL(next_serial) {
  if (T != 0) return;
  int last = flag; // may be stale
  if (last < 100) atomicExch(&flag, last + 1);
}

KERNEL(exchanges_beside_a_store) {
  if (ME == 0) atomicExch(&flag, 1); // lost to the store
  if (ME == 128) VOLATILE(flag) = 2;
}

KERNEL(tested_exchange) {
  if (flag == 0) atomicExch(&flag, 1); // set once
}

KERNEL(tested_maximum) {
  if (flag < ME) atomicMax(&flag, ME); // tested again
}

KERNEL(reads_what_all_write) {
  __shared__ int size;
  size = in[7]; // all agree
  PTX("");
  out[ME] = size;
}

KERNEL(reads_what_others_write) {
  __shared__ int found;
  if (T == 0) found = 0;
  __syncthreads();
  if (T < 32) found = 1;
  if (T == 64) out[ME] = found; // may be either
}

// Within a block.

KERNEL(votes) {
  __shared__ float cells[128];
  cells[T] = in[ME];
  int any = __any_sync(~0u, T == 0);
  out[ME] = cells[T ^ 1] + any; // after a vote
}

KERNEL(shuffles_what_it_read) {
  float sum = out[ME ^ 1];
  sum += __shfl_xor_sync(~0u, sum, 2);
  out[ME] = sum; // after its shuffle
}

#define POSTED(name, order) \
  KERNEL(name) { \
    __shared__ int ready, cell; \
    if (T == 0) ready = 0; \
    __syncthreads(); \
    if (T == 96) cell = in[7], BlockAtomic(ready).store(1, memory_order_release); \
    if (T == 0) { while (!BlockAtomic(ready).load(order)) {} out[ME] = cell; } \
  }
POSTED(fenced_in_block, memory_order_acquire)
POSTED(relaxed_in_block, memory_order_relaxed) // relaxed wait

KERNEL(one_lane_arrives) {
  __shared__ cuda::barrier<cuda::thread_scope_block> full;
  __shared__ int cells[32];
  if (T == 0) init(&full, 1);
  __syncthreads();
  if (T < 32) {
    cells[T] = T;
    if (T == 0) (void)full.arrive();
  } else if (T < 64) {
    full.wait_parity(false);
    out[ME] = cells[T - 32]; // awaited
  }
}

KERNEL(wrong_parity) {
  __shared__ cuda::barrier<cuda::thread_scope_block> full;
  __shared__ int cell;
  if (T == 0) init(&full, 2);
  __syncthreads();
  if (T == 0) cell = in[7], (void)full.arrive();
  if (T == 64) {
    full.wait_parity(true);
    out[ME] = cell; // waited for nothing
  }
}

KERNEL(third_reader) {
  __shared__ float cell;
  if (T == 0) cell = 1;
  __syncthreads();
  if (T % 32 == 0) out[ME] = cell; // four readers
  if (T / 32 != 1) PTX("bar.sync 1, 96;");
  if (T == 96) cell = 2;
}

KERNEL(third_lane) {
  __shared__ float cells[4];
  if (T % 32 == 0) cells[T / 32] = 1;
  __syncwarp();
  if (T % 32 < 2) out[ME] = cells[T / 32];
  __syncwarp();
  if (T % 32 >= 2) out[ME] = cells[T / 32]; // read again
  PTX("");
  if (T % 32 == 31) cells[T / 32] = 2;
}

KERNEL(reader_among_atomic_ones) {
  if (ME == 40) out[ME] = flag; // the plain one
  if (ME < 384 && ME != 40) out[ME] = DeviceAtomic(flag).load(memory_order_relaxed);
  if (ME == 384) atomicAdd(&flag, 1);
}

// Shadow memory. Each block uses more of it than stays uncompressed.

__device__ float large[1 << 21];

KERNEL(long_ago) {
  if (blockIdx.x < 3) for (int i = T; i < 1 << 19; i += 128) large[(blockIdx.x << 19) + i] = i;
  if (ME == 384) out[0] = large[1001]; // written long ago
}

// Block 0 ends without a release, so the write is ordered after every reader but that one.
KERNEL(reader_that_has_ended) {
  if (blockIdx.x < 3) out[ME] = other_flag; // never released
  __syncthreads();
  if (T == 0 && blockIdx.x % 3 != 0) __threadfence(), atomicAdd(&flag, 1);
  if (ME != 384) return;
  while (DeviceAtomic(flag).load(memory_order_acquire) < 2) {}
  other_flag = 1;
}

KERNEL(tests_what_was_not_released) {
  if (ME == 0) VOLATILE(other_flag) = 11, __threadfence_block(), atomicExch(&flag, 1);
  if (ME != 128) return;
  while (atomicAdd(&flag, 0) == 0) {}
  if (VOLATILE(other_flag) == 11) out[0] = 1; // tested too early
}

KERNEL(one_of_a_vector) {
  __shared__ float4 cells[128];
  cells[T] = make_float4(in[ME], 1, 2, 3);
  __syncthreads();
  float4 cell = cells[127 - T]; // whole vector
  out[ME] = cell.x + cell.y + cell.z + cell.w;
  if (T == 100) cells[120].z = 0;
}

int main() {}
