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
  jmp *.Lentry(%rip)
  .org memfeed_stub_template + 64
1:
  .skip 5                       // a jump to the syscall
  .org memfeed_stub_template + 88
.Lhooked: .quad 0
.Lresume: .quad 0
.Lroot: .quad 0
.Lentry: .quad 0
  .quad 0                       // the signature

  .text
// The frame is struct Frame in site_handler.cpp.
#define FRAME_SIZE 256
#define RESULT 56
#define VERSION 64
#define VERSION_PLACE 72
.macro arguments move
  \move %rdi, 8
  \move %rsi, 16
  \move %rdx, 24
  \move %r10, 32
  \move %r8, 40
  \move %r9, 48
.endm
.macro save register, offset
  mov \register, \offset(%rsp)
.endm
.macro restore register, offset
  mov \offset(%rsp), \register
.endm

// rax and the argument registers hold the syscall, r11 the root, and rcx the address after the site.
// The kernel spoils the prediction of returns, so no call is open across the syscall: the stub
// jumps here, and this jumps back.
  .balign 64
  .globl memfeed_site_entry
  .hidden memfeed_site_entry
  .type memfeed_site_entry, @function
memfeed_site_entry:
  .cfi_startproc
  // For unwinders, this frame was called from the site.
  .cfi_def_cfa %rsp, 128
  .cfi_register %rip, %rcx
  _CET_ENDBR
  push %rcx
  .cfi_adjust_cfa_offset 8
  .cfi_offset %rip, -136
  push %rbp
  .cfi_adjust_cfa_offset 8
  .cfi_offset %rbp, -144
  mov %rsp, %rbp
  .cfi_def_cfa_register %rbp
  sub $FRAME_SIZE, %rsp
  and $-16, %rsp
  cltq
  save %rax, 0
  arguments save
  mov %rsp, %rdi
  mov %r11, %rsi
  call memfeed_site_before
  test %al, %al
  jz 2f
  restore %rax, 0
  arguments restore
  syscall
  restore %rcx, VERSION_PLACE
  mov (%rcx), %rcx
  cmp VERSION(%rsp), %rcx
  jne 1f
3:
  .cfi_remember_state
  leave
  .cfi_def_cfa %rsp, 136
  .cfi_restore %rbp
  pop %rcx
  .cfi_adjust_cfa_offset -8
  .cfi_register %rip, %rcx
  lea 128(%rsp), %rsp
  .cfi_adjust_cfa_offset -128
  notrack jmp *%rcx
  .cfi_restore_state
1:
  save %rax, RESULT
  mov %rsp, %rdi
  call memfeed_site_after
2:
  restore %rax, RESULT
  arguments restore
  jmp 3b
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
