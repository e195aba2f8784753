// A host's own libunwind.so.8, which cannot unwind and counts how often it is asked to.

int calls_received;

static int refuse(void) {
    ++calls_received;
    return -1;
}

int unw_backtrace(void) { return refuse(); }

// The real unw_backtrace is made of these, and would find this library's if it did not bind to its own first.
int _Ux86_64_getcontext(void) { return refuse(); }
int _ULx86_64_init_local(void) { return refuse(); }
int _ULx86_64_step(void) { return refuse(); }
