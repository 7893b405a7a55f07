/* Preloaded into a server, so that a test can offset its clocks.
 *
 * The file named by CLOCK_SHIFTS holds two 64-bit integers: the milliseconds to add to the wall
 * clock, and those to add to the monotonic one. Until the constructor has found the C library's
 * function, it makes a system call: the lookup can allocate, and the allocator reads the clock. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *shifts;
static int (*next_clock_gettime)(clockid_t, struct timespec *);

__attribute__((constructor)) static void map_shifts(void) {
    shifts = mmap(NULL, 16, PROT_READ, MAP_SHARED, open(getenv("CLOCK_SHIFTS"), O_RDONLY), 0);
    next_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int status =
        next_clock_gettime ? next_clock_gettime(clock, now) : syscall(SYS_clock_gettime, clock, now);
    if (status == 0 && shifts && (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC)) {
        int64_t shift = shifts[clock == CLOCK_MONOTONIC];
        int64_t nanos = now->tv_sec * 1000000000 + now->tv_nsec + shift * 1000000;
        *now = (struct timespec){nanos / 1000000000, nanos % 1000000000};
    }
    return status;
}

int gettimeofday(struct timeval *now, void *zone) {
    (void)zone;
    struct timespec precise;
    clock_gettime(CLOCK_REALTIME, &precise);
    *now = (struct timeval){precise.tv_sec, precise.tv_nsec / 1000};
    return 0;
}

time_t time(time_t *out) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (out) *out = now.tv_sec;
    return now.tv_sec;
}

/* Valkey binds a module to the C library directly, which would bypass the functions above. */
void *dlopen(const char *path, int flags) {
    void *(*next)(const char *, int) = dlsym(RTLD_NEXT, "dlopen");
    return next(path, flags & ~RTLD_DEEPBIND);
}
