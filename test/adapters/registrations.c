#define _GNU_SOURCE
#include "registrations.h"

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

static long count;

long registrations(void) { return __atomic_load_n(&count, __ATOMIC_SEQ_CST); }

/* Every provider registers through this function of libibverbs. */
int ibv_cmd_reg_mr(void* pd, void* address, size_t length, uint64_t iova, int access, void* mr,
                   void* command, size_t command_size, void* response, size_t response_size) {
  __typeof__(&ibv_cmd_reg_mr) real = NULL;
  *(void**)&real = dlsym(dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD), "ibv_cmd_reg_mr");
  __atomic_add_fetch(&count, 1, __ATOMIC_SEQ_CST);
  return real(pd, address, length, iova, access, mr, command, command_size, response,
              response_size);
}
