// Two libraries that call cudaMalloc from the same offset. Only the first keeps a frame pointer in rbp.
    .text
    .globl go
    .type go, @function
go:
    .cfi_startproc
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
#if COPY == 1
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
#else
    mov $0x1000, %rbp
#endif
    .org go + 32, 0x90
    call cudaMalloc@PLT
    pop %rbp
    ret
    .cfi_endproc
    .size go, . - go
    .section .note.GNU-stack, "", @progbits
