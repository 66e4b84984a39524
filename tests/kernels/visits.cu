// Loops of unequal length, a call from two branches, barriers and early exits.
__device__ __noinline__ int note(int turn) {
  return turn + 1; // noted
}

__global__ void visits(int *out) {
  int turn = 0;
  for (int round = 0; round < 2; ++round) {
    __syncthreads();
    for (int i = 0; i < threadIdx.x % 3; ++i) { // round
      if (threadIdx.x & 4)
        turn = note(turn); // upper
      else
        turn = note(turn);
    }
  }
  if (threadIdx.x % 5 == 0) return;
  out[blockIdx.x * blockDim.x + threadIdx.x] = turn; // stored
}

int main() {}
