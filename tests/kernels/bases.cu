// A virtual base, whose place only the object's table knows.
struct Base { int id; };
struct Derived : virtual Base { int size; };

extern "C" __global__ void bases(int *out) {
  Derived own;
  own.id = 11, own.size = 12;
  *out = own.id + own.size; // adds
}
