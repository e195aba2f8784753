// Whether descriptor 2 is the process's stderr.
//
// A program that has closed stderr gets descriptor 2 for the next file or socket that it opens, and a line written
// there would corrupt its data. So descriptor 2 counts as stderr only while it is the file that the process started
// with, or one that the program has put there by number, as with dup2.
#pragma once

namespace cuguard {

/// Call at start-up. Until then, any descriptor 2 that would survive an exec counts.
void note_inherited_stderr();

/// Call when the program has put a file on descriptor 2 on purpose. It is async-signal-safe, and keeps errno.
void note_redirected_stderr();

bool descriptor_2_is_stderr();

}  // namespace cuguard
