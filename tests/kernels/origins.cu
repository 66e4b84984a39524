// Values with a past.
__global__ void norm(const float *in, float *out, int turns) {
  __shared__ float sums[64];
  float sum = 0;
  for (int turn = 0; turn < turns; ++turn) {
    float distance = in[turn * 64 + threadIdx.x] - 6437;
    float share = distance / distance; // share
    sum += share;
  }
  sums[threadIdx.x] = sum;
  for (int half = 32; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  float total = sums[0];
  *out = total; // total
}

// Only half of `tile` is ever written.
__global__ void unset(int *out, int zero) {
  __shared__ int tile[32];
  int me = threadIdx.x; // first
  if (me < 16) tile[me] = 3;
  int copy = tile[me];
  out[me] = copy + 1;
  int again = ((volatile int *)out)[me];
  int quotient = 10 / zero;
  int chosen = 0;
  if (copy == 0) chosen = 4;
  out[me] = again + quotient + chosen; // end
}

__global__ void shifted(float *out) { (out + 7 * 256)[threadIdx.x * 256] = 1; }

int main() {}
