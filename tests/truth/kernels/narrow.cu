// Types narrower than a register: bool, char, short, enums and bit fields.
#include "../harness.h"

enum Colour { Red, Green = 5, Blue };
enum class Mode : unsigned char { Off, On = 200 };
struct Flags { unsigned ready : 1; int level : 5; unsigned id : 12; };

__device__ __noinline__ short narrow(signed char small, unsigned short medium, bool flip) {
  short joined = small * 3 + medium; //@
  if (flip) //@
    joined = -joined; //@
  return joined; //@
}

__global__ void kernel(const int *in, const float *real, int *out, int n) {
  int me = threadIdx.x;
  bool odd = me & 1; //@
  bool large = in[me] > 40; //@
  signed char small = -7 * me; //@
  unsigned char byte = 250 + me; //@
  short negative = -1000 * me; //@
  unsigned short medium = 65530 + me; //@
  Colour colour = odd ? Green : Blue; //@
  Mode mode = large ? Mode::On : Mode::Off; //@
  Flags flags = {odd, -me, 100u * me}; //@
  for (char c = 'a'; c < 'd'; ++c) {
    byte += c; //@
    large = !large; //@
  }
  flags.level += 2; //@
  short joined = narrow(small, medium, odd && large); //@
  out[me] = joined + byte + negative + colour + (int)mode + flags.level; //@
}
