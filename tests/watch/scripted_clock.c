/* Stands in for the C library's clocks, so that a test's times do not depend on the machine. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static struct timespec scripted;

/* Advances the clocks. After the first call, nothing else moves them. The thread's CPU clock advances
   too, so all of the time counts as time on the CPU. */
int pass_seconds(int seconds) {
    if (!scripted.tv_sec) clock_gettime(CLOCK_MONOTONIC, &scripted);
    scripted.tv_sec += seconds;
    return 0;
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (!scripted.tv_sec) return syscall(SYS_clock_gettime, clock, time);
    *time = scripted;
    return 0;
}
