__device__ inline int swapped(int value) {
    __shared__ int cells[8];
    cells[threadIdx.x] = value;
    __syncthreads();
    return cells[1 - threadIdx.x];
}
