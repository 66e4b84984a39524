// Arrays that share a name or an address. Where all threads write one element, `check` names it.

#include "namesakes.h"

__device__ __noinline__ float wide_tile(float value) {
    __shared__ float tile[2][16];
    tile[1][3] = value;
    __syncthreads();
    return tile[1][3];
}

__global__ void callee(float *in, float *out) {
    __shared__ float tile[16][2];
    tile[5][1] = in[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = wide_tile(tile[5][1] + threadIdx.x);
}

__global__ void blocks(float *in, float *out) {
    float sum = 0;
    {
        __shared__ double buf[8];
        buf[3] = in[threadIdx.x];
        __syncthreads();
        sum += buf[3];
    }
    {
        __shared__ int buf[16];
        buf[6] = in[threadIdx.x];
        __syncthreads();
        sum += buf[6];
    }
    out[threadIdx.x] = sum;
}

namespace wide { __device__ int table[2][8]; }
namespace tall { __device__ int table[8][2]; }

__global__ void spaces(float *in, float *out) {
    wide::table[1][3] = in[threadIdx.x];
    tall::table[5][1] = in[threadIdx.x];
    __syncthreads();
    int sum = wide::table[1][3] + tall::table[5][1];
    out[threadIdx.x] = sum;
}

__device__ short counts[8];

__global__ void shadowed(float *in, float *out) {
    int counts[4] = {1, 2, 3, 4};
    ::counts[6] = in[threadIdx.x] + counts[threadIdx.x % 4];
    __syncthreads();
    int sum = ::counts[6] + 1;
    out[threadIdx.x] = sum;
}

struct Pair { int key, value; };
__device__ Pair pairs[8];

__global__ void members(float *in, float *out) {
    pairs[3].value = in[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = pairs[3].value + 1;
}

extern __shared__ int ints[];
extern __shared__ double doubles[];

template <int N> __device__ float staged(float value) {
    __shared__ float stage[32 / N][N];
    stage[2][3] = value;
    __syncthreads();
    return stage[2][3];
}

__global__ void instances(float *in, float *out) {
    float sum = staged<4>(in[threadIdx.x]) + staged<8>(in[threadIdx.x]);
    out[threadIdx.x] = sum;
}

__device__ __forceinline__ float inlined_tile(float value) {
    __shared__ short tile[4][4];
    tile[3][1] = value;
    __syncthreads();
    return tile[3][1];
}

__global__ void mixed(float *in, float *out) {
    __shared__ int part[8];
    part[7] = in[threadIdx.x];
    ints[1] = inlined_tile(in[threadIdx.x]);
    __syncthreads();
    int sum = part[7] + ints[1];
    out[threadIdx.x] = sum;
}

__global__ void aliases(float *in, float *out) {
    ints[6] = in[threadIdx.x];
    doubles[5] = in[threadIdx.x];
    __syncthreads();
    double sum = ints[6] + doubles[5];
    out[threadIdx.x] = sum;
}

// Its `cells` has a namesake in the header.
__global__ void own_cells(float *in, float *out) {
    __shared__ float cells[8];
    cells[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    out[threadIdx.x] = cells[1 - threadIdx.x];
}

__global__ void included(float *in, float *out) {
    out[threadIdx.x] = swapped(in[threadIdx.x] + 7);
}

int main() {}
