// Memory instructions that ordinary kernels lack. It is only compiled, never run.

// Copies from global to shared memory.
__global__ void staged(const float *in, float *out, int n) {
  __shared__ __align__(16) float tile[1024];
#if __CUDA_ARCH__ >= 800
  unsigned to = __cvta_generic_to_shared(tile + 4 * threadIdx.x);
  const float *from = in + n * threadIdx.x;
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from));
  asm volatile("cp.async.ca.shared.global [%0+64], [%1+-24], 8;" ::"r"(to), "l"(from));
  asm volatile("cp.async.cg.shared.global [%0+2048], [%1+1600], 16;" ::"r"(to), "l"(from));
  asm volatile("cp.async.cg.shared.global [%0+-16], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(n));
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to + 4 * n), "l"(in + threadIdx.x));
  asm volatile("cp.async.ca.shared.global [%0], [%1+8], 4;" ::"r"(n), "l"(in));
  asm volatile("cp.async.wait_all;");
#endif
  __syncthreads();
  out[threadIdx.x] = tile[n];
}

// 32 bytes at once.
__global__ void wide(double *in, double *out) {
#if __CUDA_ARCH__ >= 1000
  double a, b, c, d;
  in += 4 * threadIdx.x;
  out += 4 * threadIdx.x;
  asm volatile("ld.global.v4.f64 {%0,%1,%2,%3}, [%4+96];" : "=d"(a), "=d"(b), "=d"(c), "=d"(d) : "l"(in));
  asm volatile("st.global.v4.f64 [%4+-4096], {%0,%1,%2,%3};" ::"d"(d), "d"(c), "d"(b), "d"(a), "l"(out));
  asm volatile("ld.global.nc.v4.f64 {%0,%1,%2,%3}, [%4+-64];" : "=d"(a), "=d"(b), "=d"(c), "=d"(d) : "l"(in));
  asm volatile("st.global.v4.f64 [%4], {%0,%1,%2,%3};" ::"d"(a), "d"(b), "d"(c), "d"(d), "l"(out));
#endif
}

// Addresses that a whole warp shares.
struct Offsets { int at[72]; };
__global__ void uniform(Offsets offsets, float *out, int turns) {
  extern __shared__ float cells[];
  float sum = 0;
  for (int turn = 0; turn < turns; ++turn) {
#pragma unroll
    for (int i = 0; i < 72; ++i) {
      sum += cells[offsets.at[i]];
      offsets.at[i] = offsets.at[i] * 3 + turn;
    }
    __syncthreads();
  }
  out[threadIdx.x] = sum;
}
