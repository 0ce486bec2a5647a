/* Loading and using the library changes no signal disposition, and it survives dlclose. */
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include "check.h"

int main(int argc, char **argv) {
    CHECK(argc == 2);
    struct sigaction before[NSIG] = {0}, after;
    for (int signal = 1; signal < SIGSYS; signal++) CHECK(sigaction(signal, NULL, &before[signal]) == 0);

    void *library = dlopen(argv[1], RTLD_NOW), *ep;
    CHECK(library);
    int (*init)(void **) = dlsym(library, "am_init");
    CHECK(init && init(&ep) == 0);
    CHECK(dlclose(library) == 0);
    usleep(5000); /* the service thread is still ticking */

    for (int signal = 1; signal < SIGSYS; signal++) {
        CHECK(sigaction(signal, NULL, &after) == 0);
        CHECK(after.sa_handler == before[signal].sa_handler && after.sa_flags == before[signal].sa_flags);
    }
    return 0;
}
