// A library of madvise sites at every offset in a cache line, one of them across two pages.
#include <sys/syscall.h>

.macro function name
  .globl \name
  .type \name, %function
\name:
.endm

  .text
#if defined(__x86_64__)
#define SITE_STRIDE 65
#define PADDING 0x90
#define FIRST_OFFSET 4096 - 10
#define LANDING_PAD
// Each keeps two registers in its red zone.
.macro site
  mov %rbx, -8(%rsp)
  mov %rbp, -128(%rsp)
  mov $SYS_madvise, %eax
  syscall
  mov -8(%rsp), %rbx
  mov -128(%rsp), %rbp
  ret
.endm

.macro transfer to_memory
  .set at, 0
  .irp register, rdi, rsi, rdx, r8, r9, r10, rbx, rbp, r12, r13, r14, r15
  .if \to_memory; mov %\register, at(%r11); .else; mov at(%r11), %\register; .endif
  .set at, at + 8
  .endr
  .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  .if \to_memory; movups %xmm\number, at(%r11); .else; movups at(%r11), %xmm\number; .endif
  .set at, at + 16
  .endr
.endm

function call_with_registers
  .irp register, rbx, rbp, r12, r13, r14, r15, rdx
  push %\register
  .endr
  mov %rdi, %rcx
  mov %rsi, %r11
  transfer 0
  call *%rcx
  mov (%rsp), %r11
  transfer 1
  .irp register, rdx, r15, r14, r13, r12, rbp, rbx
  pop %\register
  .endr
  ret

#elif defined(__aarch64__)
#define SITE_STRIDE 68
#define PADDING 0
#define FIRST_OFFSET 8
#define LANDING_PAD hint 34
.macro site
  LANDING_PAD
  mov x8, SYS_madvise
  svc 0
  ret
.endm

// x8 carries the flags, and x30 the address.
.macro transfer op
  .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, \
               23, 24, 25, 26, 27, 28, 29
  \op x\number, [x30, \number * 8]
  .endr
  .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, \
               23, 24, 25, 26, 27, 28, 29, 30, 31
  \op q\number, [x30, 240 + \number * 16]
  .endr
.endm

function call_with_registers
  LANDING_PAD
  stp x1, x30, [sp, -16]!
  stp x0, x2, [sp, -16]!
  sub sp, sp, 752
  mov x30, sp
  transfer str
  ldr x30, [sp, 768]
  transfer ldr
  msr nzcv, x8
  ldr x8, [sp, 752]
  blr x8
  mrs x8, nzcv
  ldr x30, [sp, 760]
  transfer str
  mov x30, sp
  transfer ldr
  ldr x30, [sp, 776]
  add sp, sp, 784
  ret
#endif

// site_at(index)
function site_at
  LANDING_PAD
#if defined(__x86_64__)
  imul $SITE_STRIDE, %edi
  lea .Lsites(%rip), %rax
  add %rdi, %rax
#else
  adr x1, .Lsites
  mov w2, SITE_STRIDE
  umaddl x0, w0, w2, x1
#endif
  ret

  .balign 4096
  .skip FIRST_OFFSET, PADDING
.Lsites:
  .cfi_startproc
  .rept 64
0:
  site
  .skip SITE_STRIDE - (. - 0b), PADDING
  .endr
  .cfi_endproc

  .section .note.GNU-stack, "", %progbits
