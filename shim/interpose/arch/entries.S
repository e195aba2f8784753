// The exports and the wrappers, for x86-64.
//
// Both reach a hook by a jump, so the arguments and the return address stay as the caller left them. That matters:
// the loader takes the return address for the caller's identity. A hook learns which real function it stands for
// from one more argument, a double, which travels in xmm0 and so displaces none of the others.

#include "shim/interpose/arch/wrapper_count.hpp"

    .text

// Calls the router in r10 as `Route router(first argument, second argument, r11d, return address)`, then jumps where
// it says.
    .type follow_route, @function
follow_route:
    .cfi_startproc
    sub $56, %rsp
    .cfi_adjust_cfa_offset 56
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    mov %rdx, 16(%rsp)
    mov %rcx, 24(%rsp)
    mov %r8, 32(%rsp)
    mov %r9, 40(%rsp)
    mov %r11d, %edx
    mov 56(%rsp), %rcx
    call *%r10
    movq %rdx, %xmm0
    mov (%rsp), %rdi
    mov 8(%rsp), %rsi
    mov 16(%rsp), %rdx
    mov 24(%rsp), %rcx
    mov 32(%rsp), %r8
    mov 40(%rsp), %r9
    add $56, %rsp
    .cfi_adjust_cfa_offset -56
    jmp *%rax
    .cfi_endproc
    .size follow_route, . - follow_route

// Each export is 32 bytes from the last, and carries its number.
    .set entry, 0
    .macro export name, router
    .balign 32
    .globl \name
    .type \name, @function
\name:
    mov $entry, %r11d
    lea \router(%rip), %r10
    jmp follow_route
    .size \name, . - \name
    .set entry, entry + 1
    .endm

    .balign 32
    .globl cuguard_exports
    .hidden cuguard_exports
cuguard_exports:
    .cfi_startproc
#define CUGUARD_CALL(name, ...) export name, cuguard_route_linked;
#include "tracer/calls/calls.def"
#define CUGUARD_RESOLVER(name, ...) export name, cuguard_route_linked;
#include "shim/interpose/resolvers.def"
    export dlsym, cuguard_route_dlsym
    export dlvsym, cuguard_route_dlvsym
    export dlopen, cuguard_route_dlopen
    .cfi_endproc

// Like the exports, but reached only through imports that have been pointed here.
    .balign 32
    .globl cuguard_framework_entries
    .hidden cuguard_framework_entries
cuguard_framework_entries:
    .cfi_startproc
    .set entry, 0
    .rept CUGUARD_FRAMEWORK_ENTRY_COUNT
    mov $entry, %r11d
    lea cuguard_route_framework_entry(%rip), %r10
    jmp follow_route
    .balign 32
    .set entry, entry + 1
    .endr
    .cfi_endproc

// Each wrapper is 16 bytes long, and has a 32-byte slot that starts with its target and its hook.
    .balign 16
    .globl cuguard_wrappers
    .hidden cuguard_wrappers
cuguard_wrappers:
    .cfi_startproc
    .set slot, 0
    .rept CUGUARD_WRAPPER_COUNT
    movq cuguard_wrapper_slots + slot(%rip), %xmm0
    jmp *cuguard_wrapper_slots + slot + 8(%rip)
    .balign 16
    .set slot, slot + 32
    .endr
    .cfi_endproc

    .section .note.GNU-stack, "", @progbits
