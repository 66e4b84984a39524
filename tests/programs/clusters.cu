// Launches clusters of blocks, well and badly. clusters.expected is what an H200 prints, with CUDA 13.0.
#include <cooperative_groups.h>
#include <cstdio>

namespace cg = cooperative_groups;

// Each block adds its index into the first block of its cluster, which then writes the sum.
__device__ void gather(int *out) {
  __shared__ int sum;
  cg::cluster_group cluster = cg::this_cluster();
  int index = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  if (threadIdx.x == 0) sum = 0;
  cluster.sync();
  int *first = cluster.map_shared_rank(&sum, 0);
  atomicAdd(first, index);  // adds to the first block
  cluster.sync();
  if (threadIdx.x == 0) out[index] = 100 * sum + cluster.block_rank();
}

__global__ void any_cluster(int *out) { gather(out); }
__global__ void __cluster_dims__(2, 2, 1) squares(int *out) { gather(out); }

// The second block leaves without waiting for its neighbour, which reads from it much later.
__global__ void __cluster_dims__(2, 1, 1) leaves_early(int *out) {
  __shared__ int mine;
  cg::cluster_group cluster = cg::this_cluster();
  mine = 7;
  cluster.sync();
  if (cluster.block_rank() == 1) return;
  for (int i = 0; i < 200; i++) __nanosleep(100000);
  out[0] = *(volatile int *)cluster.map_shared_rank(&mine, 1);  // reads an exited block
}

static int *out;

static void launch(const char *name, void (*kernel)(int *), dim3 grid, dim3 cluster) {
  cudaLaunchAttribute attribute = {};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {cluster.x, cluster.y, cluster.z};
  cudaLaunchConfig_t configuration = {grid, 40, 0, 0, &attribute, cluster.x != 0};
  printf("%s: %s", name, cudaGetErrorName(cudaLaunchKernelEx(&configuration, kernel, out)));
  int blocks = grid.x * grid.y * grid.z, results[64];
  if (cudaGetLastError() == cudaSuccess) {
    cudaError_t error = cudaMemcpy(results, out, blocks * sizeof(int), cudaMemcpyDefault);
    for (int i = 0; i < blocks && !error; i++) printf(" %d", results[i]);
    if (error) printf(", then %s", cudaGetErrorName(error));
  }
  puts("");
}

int main(int count, char **) {
  cudaMalloc(&out, 64 * sizeof(int));
  launch("none", any_cluster, 3, 0);
  launch("rows", any_cluster, dim3(6, 2), 3);
  launch("columns", any_cluster, dim3(2, 4), dim3(1, 2));
  launch("cubes", any_cluster, dim3(4, 2, 4), dim3(2, 2, 2));
  launch("declared", squares, dim3(4, 4), 0);
  launch("declared and given", squares, dim3(2, 2), dim3(2, 2));
  if (count == 1) return 0;
  launch("other than declared", squares, dim3(4, 4), 4);
  launch("uneven", any_cluster, 5, 2);
  launch("declared uneven", squares, dim3(4, 3), 0);
  launch("over eight", any_cluster, 16, 16);
  cudaFuncSetAttribute(any_cluster, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  launch("over eight, allowed", any_cluster, 16, 16);
  launch("over sixteen", any_cluster, 32, 32);
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, squares);
  printf("requires %d %d %d, %d\n", attributes.requiredClusterWidth, attributes.requiredClusterHeight,
         attributes.requiredClusterDepth, attributes.clusterDimMustBeSet);
  launch("leaves early", leaves_early, 2, 0);
}
