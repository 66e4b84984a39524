// One text for nvcc, for Oclgrind and for a C compiler, so that all do the same work.
#if defined(__CUDACC__)
#define KERNEL extern "C" __global__
#define GLOBAL
#define SHARED __shared__
#define BLOCK(axis) (int)(axis ? blockIdx.y : blockIdx.x)
#define THREAD(axis) (int)(axis ? threadIdx.y : threadIdx.x)
#define SYNC() __syncthreads()
#elif defined(__OPENCL_VERSION__)
#define KERNEL __kernel
#define GLOBAL __global
#define SHARED __local
#define BLOCK(axis) (int)get_group_id(axis)
#define THREAD(axis) (int)get_local_id(axis)
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#endif

// Blocks of 16 by 16 threads.
KERNEL void product(GLOBAL const float *a, GLOBAL const float *b, GLOBAL float *out, int n) {
  int column = BLOCK(0) * 16 + THREAD(0), row = BLOCK(1) * 16 + THREAD(1);
  float sum = 0;
  for (int k = 0; k < n; ++k)
    sum += a[row * n + k] * b[k * n + column];
  out[row * n + column] = sum;
}

KERNEL void stencil(GLOBAL const float *a, GLOBAL float *out, int n) {
  int x = BLOCK(0) * 16 + THREAD(0), y = BLOCK(1) * 16 + THREAD(1), at = y * n + x;
  if (x > 0 && y > 0 && x < n - 1 && y < n - 1)
    out[at] = a[at - 1] + a[at + 1] + a[at - n] + a[at + n] - 4 * a[at];
}

#ifdef SYNC
// The product again, through tiles in shared memory.
KERNEL void tiled(GLOBAL const float *a, GLOBAL const float *b, GLOBAL float *out, int n) {
  SHARED float left[16][16], right[16][16];
  int x = THREAD(0), y = THREAD(1), column = BLOCK(0) * 16 + x, row = BLOCK(1) * 16 + y;
  float total = 0;
  for (int start = 0; start < n; start += 16) {
    left[y][x] = a[row * n + start + x], right[y][x] = b[(start + y) * n + column];
    SYNC();
    for (int k = 0; k < 16; ++k) total += left[y][k] * right[k][x];
    SYNC();
  }
  out[row * n + column] = total;
}

// Blocks of 256 threads.
KERNEL void reduction(GLOBAL const float *a, GLOBAL float *out, int n) {
  SHARED float sums[256];
  int me = THREAD(0), at = BLOCK(0) * 256 + me;
  sums[me] = at < n ? a[at] : 0;
  for (int half_way = 128; half_way > 0; half_way /= 2) {
    SYNC();
    if (me < half_way) sums[me] += sums[me + half_way];
  }
  if (me == 0) out[BLOCK(0)] = sums[0];
}
#endif
