// Reads which number IPython gave to each cell.
//
// A Jupyter kernel compiles a cell under a name that is a hash of its text. The number in `In[3]` is only in a dict of
// IPython's compiler, from file name to number, which its own tracebacks use. It has had that since IPython 8.
//
// Finding the dict takes the GIL, which a hook may not wait for. So that is done once, by a call that the interpreter
// makes on its main thread between two instructions. The call runs no Python code and changes nothing, but for keeping
// a reference to the dict.
//
// Reading it cannot be left to such a call: a verdict is told from inside the call that failed, and the process may
// never run another instruction. So the dict is read without the GIL, while another thread could be resizing it. No
// pointer in it is ever followed directly. The kernel copies the bytes for us, and reports an error where we would have
// had a fault. A reading counts only if the entries are the same after it as before.
#pragma once

#include <vector>

#include "tracer/trace/facts.hpp"

namespace cuguard::shim::ipython {

/// Has the dict looked for, unless it is known or that is under way. Python must be running on the calling thread.
/// `when_found` is called on the main thread.
void find_numbers(void (*when_found)());

/// Follows the dict. It is for one thread at a time.
class CellNumbers {
public:
    /// The cells that are new or have a new number since the last time. None until the dict has been found.
    std::vector<fact::Cell> read_changes();

    struct Entry {
        uintptr_t key = 0;
        uintptr_t value = 0;

        bool operator==(const Entry&) const = default;
    };

private:
    std::vector<Entry> known_;  ///< in the dict's order, which is that of first insertion
};

}  // namespace cuguard::shim::ipython
