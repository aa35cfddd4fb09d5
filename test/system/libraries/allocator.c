/* Holds a place in a program's list of libraries, which a real allocator takes at run time. */
#include <stdlib.h>

void* realloc(void* block, size_t size) {
  (void)block;
  (void)size;
  abort();
}
