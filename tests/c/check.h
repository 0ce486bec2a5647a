/* Checks for the C tests. A failure names its line and ends the process. */
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition) \
    do { \
        if (!(condition)) { \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
            exit(1); \
        } \
    } while (0)

#define GIVES(wanted, call) \
    do { \
        int status_ = (call); \
        if (status_ != (wanted)) { \
            fprintf(stderr, "%s:%d: %s gave \"%s\": %s\n", __FILE__, __LINE__, #call, \
                    am_strerror(status_), am_last_error()); \
            exit(1); \
        } \
    } while (0)

#define OK(call) GIVES(AM_OK, call)
