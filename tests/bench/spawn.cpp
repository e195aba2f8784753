// Runs a program many times, one after another, each with a RANK of its own. With no arguments it is the program that
// does nothing.
//
//   spawn COUNT PRELOAD PROGRAM...
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

int main(int argc, char** argv) {
    if (argc < 4) return 0;
    setenv("LD_PRELOAD", argv[2], 1);
    for (long rank = 0; rank < strtol(argv[1], nullptr, 10); ++rank) {
        char text[32];
        snprintf(text, sizeof text, "%ld", rank);
        setenv("RANK", text, 1);
        pid_t pid = 0;
        int status = 0;
        if (posix_spawn(&pid, argv[3], nullptr, nullptr, argv + 3, environ) != 0) return 1;
        if (waitpid(pid, &status, 0) != pid || status != 0) return 1;
    }
}
