// Stacks that take turns on one host thread.
#pragma once

#include <stddef.h>

#ifndef __x86_64__
#include <ucontext.h>
#endif

namespace sim {

#ifdef __x86_64__

extern "C" [[gnu::visibility("hidden")]] void sim_switch_stacks(void** save, void* resume);

// swapcontext makes a system call, which would be nearly all of the cost of a shuffle.
class Fiber {
public:
    void prepare(char* stack, size_t bytes, void (*body)());
    void switch_to(Fiber& next) { sim_switch_stacks(&stack_pointer, next.stack_pointer); }

private:
    void* stack_pointer;
};

#else

class Fiber {
public:
    void prepare(char* stack, size_t bytes, void (*body)());
    void switch_to(Fiber& next) { swapcontext(&context, &next.context); }

private:
    ucontext_t context;
};

#endif

}  // namespace sim
