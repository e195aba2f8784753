// `entrypoint [FLAG... --] COMMAND...` is `cuguard run --exec`, for any image. It is statically linked, so that where
// cuguard cannot start for lack of glibc, the command still does.
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

int main(int argc, char** argv) {
    char own[PATH_MAX] = {};
    std::string cuguard = readlink("/proc/self/exe", own, sizeof own - 1) > 0 ? own : argv[0];
    cuguard.replace(cuguard.rfind('/') + 1, cuguard.npos, "../../bin/cuguard");

    char** const end = argv + argc;
    std::vector<const char*> arguments{cuguard.c_str(), "run", "--exec"};
    const bool has_flags = argc > 1 && argv[1][0] == '-';
    if (!has_flags) arguments.push_back("--");
    arguments.insert(arguments.end(), argv + 1, end + 1);
    execv(cuguard.c_str(), const_cast<char**>(arguments.data()));

    const bool lacks_loader = errno == ENOENT && access(cuguard.c_str(), X_OK) == 0;
    fprintf(stderr, "cuguard: %s, so the command runs without cuguard\n",
            lacks_loader ? "this image has no glibc" : (cuguard + ": " + strerror(errno)).c_str());
    char** command = argv + 1;
    if (has_flags) command = std::find_if(command, end, [](const char* word) { return strcmp(word, "--") == 0; }) + 1;
    if (command >= end) return fputs("cuguard: name a command after --\n", stderr), 125;
    execvp(command[0], command);
    const int error = errno;
    fprintf(stderr, "cuguard: cannot run the command: %s\n", strerror(error));
    return error == ENOENT ? 127 : 126;
}
