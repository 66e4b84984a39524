__global__ void other() {}

__global__ void roots(const float *in, float *out, int side) {
  __shared__ float tile[4][16];
  const char *label = "<b>bold</b>";
  int me = threadIdx.x, row = me / 16, column = me % 16;
  float shifted = in[me] - 3;
  tile[row][column] = sqrtf(shifted);  // takes the root
  __syncthreads();
  out[blockIdx.x * side + me] = tile[row][column] + label[0];  // stores
  int late = me + 1;
  out[side * side - late] = late;
}
