// Preloaded into a test's own processes. It adds to their wall clock the seconds in the file that GAROA_CLOCK_STEP
// names: eight bytes, little-endian.
#define _GNU_SOURCE
#include <endian.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int file = -1;

__attribute__((constructor)) static void open_file(void) {
    const char *path = getenv("GAROA_CLOCK_STEP");
    if (path) file = open(path, O_RDONLY | O_CLOEXEC);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int outcome = syscall(SYS_clock_gettime, clock, time);
    uint64_t step;
    if (outcome == 0 && clock == CLOCK_REALTIME && pread(file, &step, sizeof step, 0) == sizeof step)
        time->tv_sec += (int64_t)le64toh(step);
    return outcome;
}
