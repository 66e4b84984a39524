// An ordinary file, whose kernels are run alone: it has host headers, a main and a template.
#include <stdio.h>
#include <vector>

struct Row { int n; float *cells; };
struct Tag { char sign; };
struct Table : Tag {
  Row rows[2];
  double scale;
  unsigned low : 3;
  int high : 5;
  union { int whole; float real; };
  short bias[4];
};

__constant__ Row preset;
__device__ int calls;

__global__ void fill(Row row) {
  if (threadIdx.x < row.n) row.cells[threadIdx.x] = threadIdx.x + 0.5f;
}

__global__ void unpack(Table table, const Row *more, double *out) {
  out[0] = table.sign;
  out[1] = table.rows[1].cells[table.rows[1].n] * table.scale;
  out[2] = table.low;
  out[3] = table.high;
  out[4] = table.whole;
  out[5] = table.bias[2] + table.bias[3];
  out[6] = more[1].cells[more[0].n];
  out[7] = preset.cells[preset.n];
}

template <typename T, unsigned N> __global__ void reverse(T *values) {
  __shared__ T tile[N];
  int me = threadIdx.x;
  tile[me] = values[me];
  __syncthreads();
  values[me] = tile[N - 1 - me];  // the tile is full
  atomicAdd(&calls, 1);
}

__global__ void staged(float *values) {
  extern __shared__ float stage[];
  stage[threadIdx.x] = values[threadIdx.x];
}

__global__ void doubtful(int *out) {
  int unset[2];
  unset[0] = 7;
  out[threadIdx.x] = unset[threadIdx.x];
}

int main() {
  std::vector<float> values(32);
  printf("%zu\n", values.size());
}
