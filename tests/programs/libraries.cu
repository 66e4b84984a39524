// Sorts, sums, scans and counts a permutation of 0 to 4999, with Thrust and CUB.
#include <cstdio>
#include <cub/device/device_scan.cuh>
#include <thrust/count.h>
#include <thrust/device_vector.h>
#include <thrust/sort.h>

struct IsEven { __host__ __device__ bool operator()(int x) const { return x % 2 == 0; } };

int main() {
  const int n = 5000;
  std::vector<int> shuffled(n);
  for (int i = 0; i < n; ++i) shuffled[i] = i * 2003 % n;
  thrust::device_vector<int> keys = shuffled, prefixes(n);
  thrust::sort(keys.begin(), keys.end());
  size_t bytes;
  cub::DeviceScan::ExclusiveSum(nullptr, bytes, keys.begin(), prefixes.begin(), n);
  thrust::device_vector<char> scratch(bytes);
  cub::DeviceScan::ExclusiveSum(scratch.data().get(), bytes, keys.begin(), prefixes.begin(), n);
  printf("sorted %d, sum %d, last prefix %d, evens %d\n", keys[0] == 0 && keys[1234] == 1234,
         thrust::reduce(keys.begin(), keys.end()), int(prefixes[n - 1]),
         int(thrust::count_if(keys.begin(), keys.end(), IsEven())));
}
