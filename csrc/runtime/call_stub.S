// Makes a stopped thread call one function and then carry on as if it had not.
//
// gdb's own calls return to a trap, which kills the process if gdb has gone by then, and before
// gdb 14 they fail on CPUs with AMX. This code needs no debugger once it has started. The debugger
// copies it into the target and enters it with this on the stack (see machine.py):
//
//    0  the interrupted pc           24  its second argument
//    8  the function                 32  a function to call if the first returns 0, or 0
//   16  its first argument           40  the result of each, filled in here
//
// The block is FRAME bytes long, after the pc, and ends above the interrupted code's red zone.

#define FRAME 4608
#define SAVED 88
#define VECTOR_STATE 0xe7 /* x87, SSE, AVX and AVX-512: all that a C function may change */

    .section .rodata
    .globl torchdbg_stub_start, torchdbg_stub_return_offset, torchdbg_stub_size
    .hidden torchdbg_stub_start, torchdbg_stub_return_offset, torchdbg_stub_size

torchdbg_stub_start:
    pushfq
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbp
    push %\register
    .endr
    mov %rsp, %rbp
    sub $4096, %rsp
    and $-64, %rsp
    cld
    lea 512(%rsp), %rdi  // xrstor rejects a header that was not cleared.
    xor %eax, %eax
    mov $8, %ecx
    rep stosq
    mov $VECTOR_STATE, %eax
    xor %edx, %edx
    xsave (%rsp)

    mov SAVED+16(%rbp), %rdi
    mov SAVED+24(%rbp), %rsi
    call *SAVED+8(%rbp)
    mov %rax, SAVED+40(%rbp)
    test %rax, %rax
    jnz 1f
    cmpq $0, SAVED+32(%rbp)
    je 1f
    call *SAVED+32(%rbp)
    mov %rax, SAVED+48(%rbp)
1:
    mov $VECTOR_STATE, %eax
    xor %edx, %edx
    xrstor (%rsp)
    mov %rbp, %rsp
    .irp register, rbp, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop %\register
    .endr
    popfq
torchdbg_stub_return:
    ret $FRAME
torchdbg_stub_end:

    // C++ may not subtract the addresses of two arrays.
    .balign 4
torchdbg_stub_return_offset:
    .long torchdbg_stub_return - torchdbg_stub_start
torchdbg_stub_size:
    .long torchdbg_stub_end - torchdbg_stub_start

    .section .note.GNU-stack, "", @progbits
