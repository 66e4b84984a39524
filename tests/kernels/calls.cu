// Functions for expressions to call. Give `data` the numbers 0 to 63, and a block 64 threads.
#include <cstdio>
#include <cuda_fp16.h>

struct Point { int x, y; };
struct Box {
  float width, height, depth;
  __device__ float area() const { return width * height; }
  __device__ float volume() const {
    return area() * depth;  // in a method
  }
  __device__ float grow() { return width *= 2; }
  __device__ Point corner(signed char step) const { return {int(width) + step, int(height)}; }
};
struct Crate : Point, Box {};
struct Lid : Box {
  // Nothing calls this, so the compiler keeps only the method that it hides.
  __device__ float volume() const { return 0; }
};
template <class T> struct Grid {
  T *cells; size_t pitch;
  __device__ T &operator()(const int &row, const int &column) const { return cells[row * pitch + column]; }
  __device__ T &operator[](size_t at) const { return cells[at]; }
  __device__ T &bump(int at) const { return ++cells[at]; }
};
struct Shape { __device__ virtual int sides() const { return 0; } };
struct Square : Shape { __device__ int sides() const override { return 4; } };

// Each overload gives a number of its own. The compiler keeps none that is inlined.
struct Both {
  __device__ int which() { return 1; }
  __device__ int which() const { return 2; }
};
struct Holder { Both plain; mutable Both changing; };
using ConstBoth = const Both;
struct Half {
  __device__ int which() { return 1; }
  __device__ __forceinline__ int which() const { return 2; }
};
__device__ int reads(int *) { return 1; }
__device__ __forceinline__ int reads(const int *) { return 2; }
__device__ int wide(long) { return 1; }
__device__ __forceinline__ int wide(long long) { return 2; }
template <int N = 1> __device__ int times(int value) { return N * value; }

struct Handle {
  Point *target; int x;
  __device__ Point *operator->() const { return target; }
};
__device__ Point operator+(const Point &a, const Point &b) { return {a.x + b.x, a.y + b.y}; }
enum Rank { Ace, Two };
__device__ bool operator<(Rank a, Rank b) { return a != Ace && b == Ace; }

namespace own {
__device__ float fmaxf(float, float) { return 43; }
__device__ float use() {
  return fmaxf(1, 2);  // in a namespace
}
}

__device__ int sum(Point point) { return point.x + point.y; }
__device__ const int &larger(const int &a, const int &b) { return a > b ? a : b; }
__device__ const int *address(const int &a) { return &a; }
__device__ float half_of(float value) { return value / 2; }
// Only the first of these is called, and kept.
__device__ int bytes(int) { return 4; }
__device__ int bytes(double) { return 8; }
template <class T> __device__ T twice(T value) { return value + value; }
__device__ __forceinline__ int inlined(int value) { return value; }
__device__ unsigned own_rank() { return threadIdx.x; }
__device__ float first(const float *values) { return values[0]; }
__device__ int sign(const int *value) { if (*value < 0) return -1; return 1; }
__device__ int countdown(unsigned from) { int turns = 0; while (from--) ++turns; return turns; }
__device__ int together(int value) { __syncthreads(); return value; }
__device__ int neighbour(int value) { return __shfl_down_sync(~0u, value, 1); }
__device__ int chatty(int value) { return printf("chatty %d\n", value), value; }
__device__ void reset(Box &box) { box.width = 2; }

__global__ void calls(float *data) {
  __shared__ float tile[64];
  int me = threadIdx.x, unset[1];
  tile[me] = 100 + me;
  Box box{2, 3, 4};
  Crate crate{{7, 8}, {1, 2, 5}};
  Lid lid{{1, 1, 1}};
  Grid<float> grid{data, 8}, staged{tile, 8};
  Square square;
  Shape *shape = &square;
  auto scaled = [&box, me](int by) { return box.depth * by + me; };
  Point point{me, 1};
  const Holder holder{};
  ConstBoth aliased{};
  Both both;
  Half half;
  const Half const_half{};
  const int fixed[1] = {me};
  long count = 1;
  Handle handle{&point, 55};
  Rank ranks[2] = {Ace, Two};
  __half steps[2] = {2048.f, 1.f};
  together(0);
  if (me >= 0) neighbour(0);  // all set
  if (data[0] < 0) {
    data[0] = box.volume() + box.grow() + sum(box.corner(1)) + grid(0, 0) + grid[0] + grid.bump(0) + shape->sides()
        + larger(me, 1) + *address(me) + half_of(1) + bytes(1) + twice(1.f) + inlined(1) + own_rank() + first(data)
        + sign(unset) + countdown(1) + chatty(1) + scaled(1) + crate.x + lid.width + staged.pitch + point.x;
    data[1] = both.which() + aliased.which() + holder.plain.which() + half.which() + const_half.which() + reads(unset)
        + reads(fixed) + wide(count) + times<3>(1) + handle->x + (point + point).x + (ranks[0] < ranks[1]) + own::use()
        + float(steps[0] + steps[1]);
    reset(box);
  }
}

int main() {
  float *data;
  cudaMalloc(&data, 64 * sizeof(float));
  cudaMemset(data, 0, 64 * sizeof(float));
  calls<<<1, 64>>>(data);
  return cudaDeviceSynchronize();
}
