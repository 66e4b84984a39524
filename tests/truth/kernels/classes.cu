// Classes with bases, constructors, methods and by-value arguments.
#include "../harness.h"

struct Point { float x, y; };
struct Named { int id; };
struct Body : Named {
  Point at;
  float mass;
  __device__ Body(int name, float x) {
    id = name;
    at.x = x;
    at.y = -x;
    mass = 2.f;
  }
  __device__ float moment(float arm) const {
    float reach = at.x + arm; //@
    return reach * mass; //@
  }
};
union Bits { float real; unsigned raw; };

__device__ __noinline__ Point midpoint(Point a, Point b) {
  float x = (a.x + b.x) / 2; //@
  float y = (a.y + b.y) / 2; //@
  return Point{x, y}; //@
}

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  int me = threadIdx.x;
  Body body(me + 100, real[me]);
  Point origin = {1.f, 2.f}; //@
  float turn = body.moment(0.5f); //@
  Point middle = midpoint(origin, body.at); //@
  float3 velocity = {middle.x, middle.y, turn}; //@
  int2 cell;
  cell.x = me / 2; //@
  cell.y = me % 2; //@
  Bits bits;
  bits.real = velocity.z; //@
  body.mass += cell.x; //@
  float4 packed = {velocity.x, velocity.y, body.mass, 1.f}; //@
  out[me] = (bits.raw >> 23) + (int)packed.z + cell.y; //@
}
