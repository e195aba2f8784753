// Makes musl's loader pass over this library.
//
// Every program that a job starts inherits LD_PRELOAD, and musl's loader ends a program whose preload needs glibc. But
// it guards against a second libc: it silently drops any library that defines both `stdin` and `__libc_start_main`.
// So this library defines them, in a way that glibc's loader never binds to. Each name is defined twice, under a
// version that glibc's own definition does not have. A reference with a version then matches neither. One without
// finds two that are equally good, and for that glibc's rule is to take neither and go on to the next library.
// musl takes no notice of versions.
//
// No linker will write such symbols, so they are linked under other names that have the same GNU hash, and
// scripts/hide-from-musl then sets their names and versions. That also keeps our own code from binding to them.

extern "C" {

[[gnu::visibility("default")]] extern const char stdjM = 0;
[[gnu::visibility("default")]] extern const char steHn = 0;
[[gnu::visibility("default")]] extern const char __libc_start_majM = 0;
[[gnu::visibility("default")]] extern const char __libc_start_mbHn = 0;

}  // extern "C"
