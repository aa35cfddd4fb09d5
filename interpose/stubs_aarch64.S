// The way from a patched site to its handler and back. `svc` changes x0 alone, so every other
// register and the flags are kept. There is no red zone.
#define BTI_C hint 34

  .section .rodata
// Copied for each site; the layout is struct Stub in patch.hpp.
  .balign 128
  .globl memfeed_stub_template
  .hidden memfeed_stub_template
memfeed_stub_template:
.Lstub:
  stp x16, x17, [sp, -32]!
  lsr w16, w8, 9
  cbnz w16, 1f
  ldr x16, .Lhooked
  ldrb w16, [x16, w8, uxtw]
  cbz w16, 1f
  str x30, [sp, 16]
  adr x17, .Lresume
  ldr x16, .Lentry
  blr x16
  ldr x30, [sp, 16]
  ldp x16, x17, [sp], 32
  .org .Lstub + 48
  .skip 4                       // a branch to after the site
1:
  ldp x16, x17, [sp], 32        // clone and vfork need the stack as it is
  svc 0
  .org .Lstub + 60
  .skip 4                       // a branch to after the site
  .org .Lstub + 88
.Lhooked: .quad 0
.Lresume: .quad 0
  .quad 0                       // the root
.Lentry: .quad 0
  .quad 0                       // the signature

// Applies stp or ldp to the registers that a function may change, laid out from struct Call on.
.macro general_registers op
  \op x8, x0, [sp, 32]
  \op x1, x2, [sp, 48]
  \op x3, x4, [sp, 64]
  \op x5, x6, [sp, 80]
  \op x7, x9, [sp, 96]
  \op x10, x11, [sp, 112]
  \op x12, x13, [sp, 128]
  \op x14, x15, [sp, 144]
  \op x18, x16, [sp, 160]
.endm

// Even with general registers only, compilers here call memset, so these are always saved. A syscall
// keeps 128 bits of each, with or without SVE.
.macro vector_registers op
  add x9, sp, 176
  .irp four, "v0.2d-v3.2d", "v4.2d-v7.2d", "v8.2d-v11.2d", "v12.2d-v15.2d", \
             "v16.2d-v19.2d", "v20.2d-v23.2d", "v24.2d-v27.2d", "v28.2d-v31.2d"
  \op {\four}, [x9], 64
  .endr
.endm

  .text
// x8 and x0-x5 hold the syscall, and x17 points to the stub's `resume`, which `root` follows.
  .balign 4
  .globl memfeed_site_entry
  .hidden memfeed_site_entry
  .type memfeed_site_entry, %function
memfeed_site_entry:
  .cfi_startproc
  // Stubs have no unwind information, so this frame claims to be called from the site. x30 may
  // still hold the return address of the site's function, so ours has another column.
  .cfi_return_column 17
  .cfi_def_cfa_offset 32
  .cfi_offset x30, -16
  .cfi_escape 0x10, 17, 2, 0x70 + 17, 0   // column 17 is saved where x17 points
  BTI_C
  ldr x16, [x17]
  sub sp, sp, 688
  .cfi_def_cfa_offset 720
  stp x29, x16, [sp]            // a frame record, for those who follow x29
  .cfi_offset x29, -720
  .cfi_offset x17, -712
  mov x29, sp
  stp x30, x8, [sp, 16]
  mrs x16, nzcv
  sxtw x8, w8
  general_registers stp
  vector_registers st1
  ldr x16, [x17, 8]
  ldar x16, [x16]               // pairs with a later copy's join
  add x0, sp, 32
  blr x16
  str x0, [sp, 40]
  vector_registers ld1
  general_registers ldp
  msr nzcv, x16
  ldp x30, x8, [sp, 16]
  ldp x29, x17, [sp]
  add sp, sp, 688
  .cfi_def_cfa_offset 32
  .cfi_restore x29
  .cfi_same_value x17
  ret
  .cfi_endproc
  .size memfeed_site_entry, . - memfeed_site_entry

// memfeed_call_preserving(function, argument) has nothing left to save.
  .globl memfeed_call_preserving
  .hidden memfeed_call_preserving
  .type memfeed_call_preserving, %function
memfeed_call_preserving:
  .cfi_startproc
  BTI_C
  mov x16, x0
  mov x0, x1
  br x16
  .cfi_endproc
  .size memfeed_call_preserving, . - memfeed_call_preserving

#ifdef __ARM_FEATURE_BTI_DEFAULT
// Without this note, linking this file would switch BTI off for the whole object.
  .section .note.gnu.property, "a"
  .balign 8
  .long 4, 16, 5                // NT_GNU_PROPERTY_TYPE_0
  .asciz "GNU"
  .long 0xc0000000, 4, 1, 0     // GNU_PROPERTY_AARCH64_FEATURE_1_AND: BTI
#endif

  .section .note.GNU-stack, "", %progbits
