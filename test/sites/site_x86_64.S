// discard_with_registers(address, length, struct Registers* registers): an inline madvise, as an
// allocator may have, that loads the registers from the structure before and stores them after.
  .text
  .globl discard_with_registers
  .type discard_with_registers, @function
discard_with_registers:
  push %rbx
  mov %rdx, %rbx
  .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  movdqu 16 * \number(%rbx), %xmm\number
  .endr
  mov 256(%rbx), %r8
  mov 264(%rbx), %r9
  mov 272(%rbx), %r10
  mov %r8, -8(%rsp)             // both ends of the red zone
  mov %r9, -128(%rsp)
  mov $4, %edx                  // MADV_DONTNEED
  .balign 16
  mov $28, %eax
  syscall
  .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
  movdqu %xmm\number, 16 * \number(%rbx)
  .endr
  mov %r8, 256(%rbx)
  mov %r9, 264(%rbx)
  mov %r10, 272(%rbx)
  mov %rdi, 280(%rbx)
  mov %rsi, 288(%rbx)
  mov %rdx, 296(%rbx)
  mov -8(%rsp), %rcx
  mov %rcx, 304(%rbx)
  mov -128(%rsp), %rcx
  mov %rcx, 312(%rbx)
  pop %rbx
  ret
  .size discard_with_registers, . - discard_with_registers

  .section .note.GNU-stack, "", @progbits
