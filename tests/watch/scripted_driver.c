/* A stand-in for libcuda.so.1 that only reports its version, which SCRIPTED_DRIVER sets. */
#include <stdlib.h>

int cuDriverGetVersion(int *version) {
    *version = atoi(getenv("SCRIPTED_DRIVER"));
    return 0;
}
