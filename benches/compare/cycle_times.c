/* Preloaded into a server, to record the CPU time of each cycle of its event loop. The server's own
 * statistics are in wall time, which includes preemption.
 *
 * The file named by CYCLE_TIMES holds 32-bit integers: a count, and then that many durations in
 * microseconds. Writing a count of 0 restarts the record. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static volatile uint32_t *words;
static uint32_t capacity;
static uint64_t start_micros;

__attribute__((constructor)) static void map_file(void) {
    int file = open(getenv("CYCLE_TIMES"), O_RDWR);
    off_t size = lseek(file, 0, SEEK_END);
    words = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    capacity = size / sizeof *words - 1;
}

static uint64_t get_cpu_micros(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

int epoll_wait(int epoll, struct epoll_event *events, int max_events, int timeout) {
    uint32_t duration = get_cpu_micros() - start_micros, count = words[0];
    if (count < capacity) {
        words[count + 1] = duration;
        words[0] = count + 1;
    }
    int event_count = epoll_pwait(epoll, events, max_events, timeout, NULL);
    start_micros = get_cpu_micros();
    return event_count;
}
