// void cuguard_call_on_stack(void (*work)(void*), void* argument, void* top), for x86-64.
//
// It is an ordinary frame with a frame pointer, so an unwinder finds its way from the new stack back to the old one.

    .text
    .globl cuguard_call_on_stack
    .hidden cuguard_call_on_stack
    .type cuguard_call_on_stack, @function
cuguard_call_on_stack:
    .cfi_startproc
    push %rbp
    .cfi_def_cfa_offset 16
    .cfi_offset %rbp, -16
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    mov %rdx, %rsp
    mov %rdi, %rax
    mov %rsi, %rdi
    call *%rax
    leave
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
    .size cuguard_call_on_stack, . - cuguard_call_on_stack

    .section .note.GNU-stack, "", @progbits
