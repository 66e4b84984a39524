// A string in a larger array, in a function with an argument.
static int measure(const char *text, short limit) {
  char padded[16] = "ab\0cd";
  unsigned char raw[3] = {1, 0, 2};
  struct { char name[8]; double weight; } item = {"box", 2.5};
  unsigned flags[2] = {255, 16};
  return padded[0] + flags[0] + text[0] + limit; // measures
}

int main(void) {
  return measure("tab\t", -2); // calls
}
