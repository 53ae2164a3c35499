/* A pool whose dispatches wait a time slice, as they do when a worker cannot get a CPU. */
#include "check.h"

static size_t dispatches;
static useconds_t stall = 8000;

size_t pthreadpool_get_threads_count(pthreadpool_t pool) { return pool ? 2 : 1; }

void pthreadpool_parallelize_1d(pthreadpool_t pool, pthreadpool_task_1d_t task, void* context, size_t range,
                                uint32_t flags) {
    (void)pool, (void)flags;
    dispatches++;
    for (size_t index = 0; index < range; index++) task(context, index);
    if (stall) usleep(stall);
}

int main(void) {
    const size_t count = 1 << 18, calls = 1000;
    static float values[1 << 18];
    pthreadpool_t pool = (pthreadpool_t)&dispatches;
    OK(nnp_initialize());
    for (size_t i = 0; i < count; i++) values[i] = -1;
    for (size_t call = 0; call < calls; call++) OK(nnp_relu_output(1, count, values, values, 0, pool));
    CHECK(values[0] == 0 && values[count - 1] == 0);
    CHECK(dispatches > 0 && dispatches < calls / 10);

    /* No pause is longer. */
    usleep(510000);
    dispatches = stall = 0;
    OK(nnp_relu_output(1, count, values, values, 0, pool));
    CHECK(dispatches == 1);
    return 0;
}
