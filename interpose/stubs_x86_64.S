// The way from a patched site to its handler and back. `syscall` clobbers rcx and r11, so they are
// free here; every other register is kept.
#include <cet.h>

  .section .rodata
// Copied for each site; the layout is struct Stub in patch.hpp.
  .balign 128
  .globl memfeed_stub_template
  .hidden memfeed_stub_template
memfeed_stub_template:
  .skip 5                       // the instruction that the jump replaced
  mov %eax, %r11d
  cmp $512, %r11d
  jae 1f
  mov .Lhooked(%rip), %rcx
  cmpb $0, (%rcx, %r11)
  je 1f                         // clone and vfork need the stack as it is
  lea -128(%rsp), %rsp          // past the red zone
  mov .Lresume(%rip), %rcx
  mov .Lroot(%rip), %r11
  call *.Lentry(%rip)
  lea 128(%rsp), %rsp
  .org memfeed_stub_template + 64, 0x90
  .skip 5                       // a jump to after the syscall
1:
  .skip 5                       // a jump to the syscall
  .org memfeed_stub_template + 88
.Lhooked: .quad 0
.Lresume: .quad 0
.Lroot: .quad 0
.Lentry: .quad 0
  .quad 0                       // the signature

  .text
// rax and the argument registers hold the syscall, r11 the root, and rcx the address after the site.
  .globl memfeed_site_entry
  .hidden memfeed_site_entry
  .type memfeed_site_entry, @function
memfeed_site_entry:
  .cfi_startproc
  // Stubs have no unwind information, so this frame claims to be called from the site.
  .cfi_def_cfa %rsp, 136
  .cfi_register %rip, %rcx
  _CET_ENDBR
  push %rcx
  .cfi_adjust_cfa_offset 8
  .cfi_offset %rip, -144
  push %rbp
  .cfi_adjust_cfa_offset 8
  .cfi_offset %rbp, -152
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  and $-16, %rsp
  sub $8, %rsp
  push %r9
  push %r8
  push %r10
  push %rdx
  push %rsi
  push %rdi
  cltq
  push %rax
  mov %rsp, %rdi
  call *(%r11)
  add $8, %rsp
  pop %rdi
  pop %rsi
  pop %rdx
  pop %r10
  pop %r8
  pop %r9
  leave
  .cfi_def_cfa %rsp, 144
  .cfi_restore %rbp
  pop %rcx
  .cfi_adjust_cfa_offset -8
  .cfi_register %rip, %rcx
  ret
  .cfi_endproc
  .size memfeed_site_entry, . - memfeed_site_entry

// memfeed_call_preserving(function, argument)
#define VECTOR_STATE 0xe7       // x87, SSE, AVX and AVX-512
#define VECTOR_STATE_SIZE 2688
  .globl memfeed_call_preserving
  .hidden memfeed_call_preserving
  .type memfeed_call_preserving, @function
memfeed_call_preserving:
  .cfi_startproc
  _CET_ENDBR
  push %rbp
  .cfi_adjust_cfa_offset 8
  .cfi_offset %rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  mov %rdi, %rcx
  mov %rsi, %rdi
  sub $VECTOR_STATE_SIZE, %rsp
  and $-64, %rsp
  xor %edx, %edx
  cmpb $0, memfeed_has_xsave(%rip)
  je 2f
  .irp offset, 512, 520, 528, 536, 544, 552, 560, 568
  mov %rdx, \offset(%rsp)       // xrstor insists on a clean header
  .endr
  mov $VECTOR_STATE, %eax
  xsave64 (%rsp)
  call *%rcx
  mov $VECTOR_STATE, %eax
  xor %edx, %edx
  xrstor64 (%rsp)
  jmp 3f
2:
  fxsave64 (%rsp)
  call *%rcx
  fxrstor64 (%rsp)
3:
  leave
  .cfi_def_cfa %rsp, 8
  ret
  .cfi_endproc
  .size memfeed_call_preserving, . - memfeed_call_preserving

  .section .note.GNU-stack, "", @progbits
