// A string in a larger array, in a function with an argument.
static int measure(const char *text, short limit) {
  char padded[16] = "ab\0cd";
  unsigned flags[2] = {255, 16};
  return padded[0] + flags[0] + text[0] + limit; // measures
}

int main(void) {
  return measure("tab\t", -2); // calls
}
