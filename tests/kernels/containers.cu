// C++ values that have a plainer form than their members. Build with -std=c++20
// --expt-relaxed-constexpr, and give `data` the numbers 0 to 63.
#include <array>
#include <complex>
#include <cuda/atomic>
#include <cuda/std/array>
#include <cuda/std/complex>
#include <cuda/std/mdspan>
#include <cuda/std/optional>
#include <cuda/std/span>
#include <cuda/std/tuple>
#if __has_include(<cuda/std/variant>)
#include <cuda/std/variant>
#endif
#include <cuda_fp16.h>
#include <optional>
#include <span>
#include <tuple>
#include <variant>

namespace cs = cuda::std;
struct Nothing {};
struct Point { int x, y; };
template <class... T> __device__ __noinline__ void use(T &...) {}

// The same values, from the types of the namespace `lib`.
#define COMMON(lib)                                                 \
  lib::array<int, 3> taps{5, 6, 7};                                 \
  lib::array<lib::array<float, 2>, 2> square{{{1, 2}, {3, 4}}};     \
  lib::span<float> window(data + 3, 4), none;                       \
  lib::span<float, 2> two(data + 10, 2);                            \
  lib::optional<int> hit = 21, miss;                                \
  lib::optional<Point> place = Point{8, 9};                         \
  lib::optional<lib::optional<int>> inner_miss(lib::in_place);      \
  lib::tuple<int, Nothing, double, float &> record{3, {}, 1.5, data[20]}; \
  lib::complex<double> z(3, -2);                                    \
  use(taps, square, window, none, two, hit, miss, place, inner_miss, record, z)

__global__ void from_cuda(float *data) {
  COMMON(cs);
#if __has_include(<cuda/std/variant>)
  cs::variant<int, float> choice = 2.5f;
  use(choice);
#endif
  cuda::atomic<int, cuda::thread_scope_block> ticket{8};
  // The word that holds it becomes 128.
  cs::atomic<signed char> wrapped{127};
  wrapped.fetch_add(1);
  data[63] = ticket;  // from cuda
}

__global__ void from_std(float *data) {
  COMMON(std);
  std::variant<int, float> choice = 2.5f;
  use(choice);
  data[63] = 0;  // from std
}

// An accessor that the debugger cannot know.
struct Doubling : cs::default_accessor<float> {
  using reference = float;
  using offset_policy = Doubling;
  __device__ float access(float *data, size_t at) const { return 2 * data[at]; }
};

__global__ void matrices(float *data) {
  using Free = cs::dextents<int, 2>;
  cs::mdspan<float, Free> rows(data, 4, 8);
  cs::mdspan<float, cs::extents<int, 4, cs::dynamic_extent>, cs::layout_left> columns(data, 8);
  cs::mdspan<float, cs::extents<int, 2, 3, 4>> cube(data);
  cs::layout_stride::mapping<Free> steps(Free(2, 3), cs::array<int, 2>{16, 2});
  cs::mdspan<float, Free, cs::layout_stride> spaced(data + 1, steps);
  cs::mdspan<float, Free, cs::layout_right, Doubling> doubled(data, 4, 8);
  // Only the elements of `sparse` are assigned.
  float partly[32];
  cs::mdspan<float, Free, cs::layout_stride> sparse(partly, steps);
  for (int k = 0; k < 6; ++k) sparse(k / 3, k % 3) = k;
  use(rows, columns, cube, spaced, doubled);
  data[63] = 0;  // matrices
}

namespace mine {
template <class T, size_t N> struct array { T first, second; };
template <class T, size_t N> struct span {
  T *__data_;
  __device__ size_t size() const { return 1; }
};
struct Range { int low, high; };
}
struct Tree { cs::span<Tree> children; };

__global__ void lookalikes(float *data) {
  mine::array<int, 2> own{1, 2};
  cs::array<int, 0> no_elements;
  Tree loop[2];
  loop[0].children = loop[1].children = loop;
  cs::array<int, 3> half_set;
  half_set[0] = 1;
  mine::span<float, 3> copied{data};
  data[62] = copied.size();
  use(own, no_elements);
  data[63] = 0;  // lookalikes
  cs::span<float> later(data, 2);
  use(later);
}

// Its bindings come in another order than its members.
struct Swapped {
  int a, b;
  template <size_t I> __device__ int get() const { return I ? a : b; }
};
template <> struct std::tuple_size<Swapped> : std::integral_constant<size_t, 2> {};
template <size_t I> struct std::tuple_element<I, Swapped> { using type = int; };
struct Pixel : Point {};

__global__ void bindings(float *data) {
  int x = -1;
  mine::Range range{4, 9};
  auto &[low, high] = range;
  int pair[2] = {11, 12};
  auto [left, right] = pair; auto [across, down] = Pixel{{13, 14}};
  auto [unused_b, unused_a] = Swapped{1, 2};
  Point corners[2] = {{1, 2}, {3, 4}};
  for (auto [x, y] : corners)
    data[x] = y + low + high + left + right + across + down;  // bindings
  data[63] = x;
}

struct Solver {
  float bias;
  __device__ float operator()(float value) const {
    int calls = 1;
    float gain = 2.5f;
    auto step = [&calls, gain, *this](float start) {
      return start * gain + bias + calls;  // captures
    };
    return step(value);
  }
  __device__ ~Solver() { bias = 0; }
};

enum Walls : unsigned { North = 1, East = 2, South = 4, West = 8 };
__device__ int twice(int x) { return 2 * x; }

__global__ void names(float *data) {
  Walls walls = Walls(North | West), stray = Walls(17);
  const char *word = "a\"b\n", *nowhere = (const char *)16;
  int (*function)(int) = twice;
  __half2 halves = __floats2half2_rn(1, 2);
  use(walls, stray, word, nowhere, function, halves);
  data[63] = Solver{0.25f}(4);  // names
}
