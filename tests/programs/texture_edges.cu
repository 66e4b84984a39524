// Samples very long textures, and borders between two values of an integer format. It prints a digest of each.
// texture_edges.expected is what an H200 prints, with CUDA 13.0.
#include <cstdio>
#include <vector>

__host__ __device__ float scattered(unsigned i) { return (i * 2654435761u >> 8) / 16777216.f; }

__global__ void sample_inside(cudaTextureObject_t texture, float *out) {
  unsigned i = blockIdx.x * 256 + threadIdx.x;
  out[i] = tex1D<float>(texture, scattered(i));
}

__global__ void sample_outside(cudaTextureObject_t texture, float *out) { *out = tex1D<float>(texture, -3); }

static cudaTextureObject_t texture_of(cudaArray_t array, cudaTextureDesc sampler) {
  cudaResourceDesc resource = {};
  resource.res.array.array = array;
  cudaTextureObject_t texture;
  cudaCreateTextureObject(&texture, &resource, &sampler, nullptr);
  return texture;
}

int main() {
  float *out;
  cudaMallocManaged(&out, 512 * sizeof(float));
  for (int width : {8192, 8193, 65536, 65537, 131072}) {
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaArray_t array;
    cudaMallocArray(&array, &format, width);
    std::vector<float> texels(width);
    for (int i = 0; i < width; i++) texels[i] = i & 1;
    cudaMemcpy2DToArray(array, 0, 0, texels.data(), width * 4, width * 4, 1, cudaMemcpyHostToDevice);
    cudaTextureDesc sampler = {};
    sampler.normalizedCoords = 1, sampler.filterMode = cudaFilterModeLinear;
    sample_inside<<<2, 256>>>(texture_of(array, sampler), out);
    cudaDeviceSynchronize();
    unsigned digest = 0;
    for (int i = 0; i < 512; i++) digest = digest * 31 + int(out[i] * 256);
    printf("axis %d %08x\n", width, digest);
  }
  for (int bits : {8, 16})
    for (cudaChannelFormatKind kind : {cudaChannelFormatKindUnsigned, cudaChannelFormatKindSigned}) {
      cudaChannelFormatDesc format = cudaCreateChannelDesc(bits, 0, 0, 0, kind);
      cudaArray_t array;
      cudaMallocArray(&array, &format, 4);
      unsigned digest = 0;
      for (int i = 0; i < 100; i++) {
        cudaTextureDesc sampler = {};
        sampler.addressMode[0] = cudaAddressModeBorder, sampler.readMode = cudaReadModeNormalizedFloat;
        sampler.borderColor[0] = i ? 2 * scattered(i) - 1 : 0.5f;
        sample_outside<<<1, 1>>>(texture_of(array, sampler), out);
        cudaDeviceSynchronize();
        digest = digest * 31 + *(unsigned *)out;
      }
      printf("border %d %d %08x\n", bits, kind, digest);
    }
}
