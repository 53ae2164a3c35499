/* A pool as old as Caffe2's: it has `pthreadpool_compute_1d` alone, and a layout of its own. */
#include <pthread.h>
#include <stdlib.h>

struct job {
    pthread_t thread;
    void (*task)(void*, size_t);
    void* context;
    size_t index;
};

size_t* pthreadpool_create(size_t threads) {
    static size_t pool;
    pool = threads;
    return &pool;
}

size_t pthreadpool_get_threads_count(size_t* pool) { return *pool; }

static void* run_job(void* argument) {
    struct job* job = argument;
    job->task(job->context, job->index);
    return NULL;
}

void pthreadpool_compute_1d(size_t* pool, void (*task)(void*, size_t), void* context, size_t range) {
    struct job jobs[16];
    if (range > *pool) abort();
    for (size_t index = 0; index < range; index++) {
        jobs[index].task = task, jobs[index].context = context, jobs[index].index = index;
        if (pthread_create(&jobs[index].thread, NULL, run_job, &jobs[index]) != 0) abort();
    }
    for (size_t index = 0; index < range; index++) pthread_join(jobs[index].thread, NULL);
}
