#include "machine/fiber.h"

namespace sim {

#ifdef __x86_64__

// Saves the six registers that a callee must preserve, and returns on the other stack.
asm(R"(
    .pushsection .text
    .globl sim_switch_stacks
    .hidden sim_switch_stacks
    .type sim_switch_stacks, @function
sim_switch_stacks:
    push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
    ret
    .popsection
)");

// `body` must not return. The top of the stack must be aligned to 16 bytes.
void Fiber::prepare(char* stack, size_t bytes, void (*body)()) {
    void** top = reinterpret_cast<void**>(stack + bytes);
    top[-1] = nullptr;  // Where a call would have left the return address.
    top[-2] = reinterpret_cast<void*>(body);
    stack_pointer = top - 2 - 6;
}

#else

void Fiber::prepare(char* stack, size_t bytes, void (*body)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = bytes;
    context.uc_link = nullptr;
    makecontext(&context, body, 0);
}

#endif

}  // namespace sim
