/* Counts the threads that really work on a call, whatever pool they come from.
 *
 * The input is made unreadable. Each thread that touches it waits in the fault handler, so none can take
 * over the share of another, until as many as expected have come or the time is up.
 */
#ifndef THREAD_COUNT_H
#define THREAD_COUNT_H

#include "check.h"
#include <signal.h>

static const float* watched;
static size_t watched_count, threads_expected, threads_seen;

static inline void on_first_touch(int signal_number) {
    (void)signal_number;
    CHECK(__atomic_add_fetch(&threads_seen, 1, __ATOMIC_SEQ_CST) <= threads_expected);
    for (int ms = 0; ms < 20000 && __atomic_load_n(&threads_seen, __ATOMIC_SEQ_CST) < threads_expected; ms++)
        usleep(1000);
    /* Time for a thread too many to show itself. */
    usleep(20000);
    protect(watched, watched_count * sizeof(float), PROT_READ);
}

static inline void watch(const float* input, size_t count, size_t expected) {
    /* On a busy machine an earlier call may have stalled. The library then works alone for up to 500 ms. */
    usleep(510000);
    watched = input, watched_count = count, threads_expected = expected, threads_seen = 0;
    signal(SIGSEGV, on_first_touch);
    protect(input, count * sizeof(float), PROT_NONE);
}

/* Checks that `call` succeeds, and that `expected` threads read `input` during it. */
#define OK_ON_THREADS(expected, input, count, call) \
    do {                                            \
        watch(input, count, expected);              \
        OK(call);                                   \
        signal(SIGSEGV, SIG_DFL);                   \
        CHECK(threads_seen == (expected));          \
    } while (0)

#endif
