/* An sbrk that shrinks the heap behind every hook's back, for `memfeed doctor` to find. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

void* sbrk(intptr_t change) {
  void* (*next)(intptr_t) = (void* (*)(intptr_t))dlsym(RTLD_NEXT, "sbrk");
  if (change >= 0) return next(change);
  char* end = next(0);
#if defined(__x86_64__)
  long number = SYS_brk;
  __asm__ volatile("syscall" : "+a"(number) : "D"(end + change) : "rcx", "r11", "memory");
#elif defined(__aarch64__)
  __asm__ volatile("mov x8, %0; mov x0, %1; svc 0" ::"i"(SYS_brk), "r"(end + change)
                   : "x0", "x8", "memory");
#endif
  return end;
}
