/* A thread pool that runs loops in parallel, with the interface of libpthreadpool.
 *
 * Each loop function calls `task` once for every index, and returns when all calls have. A name such as
 * `3d_tile_2d` means three nested loops, of which the last two step in tiles. The task gets `context`, the
 * index on each axis, and then the length of the tile on each tiled axis, which is shorter at the end.
 *
 * A NULL pool means the calling thread. Any thread may use a pool; simultaneous loops take turns. A task
 * must not start a loop on its own pool.
 */
#ifndef PTHREADPOOL_H_
#define PTHREADPOOL_H_

#include <stddef.h>
#include <stdint.h>

typedef struct pthreadpool* pthreadpool_t;

/* Tasks read and write subnormal floats as zero, where the CPU can. */
#define PTHREADPOOL_FLAG_DISABLE_DENORMALS 0x00000001
/* After this loop the workers sleep at once, instead of first waiting briefly for the next. */
#define PTHREADPOOL_FLAG_YIELD_WORKERS 0x00000002

#ifdef __cplusplus
extern "C" {
#endif

/* The count includes the calling thread, and 0 means one for each CPU. Returns NULL on failure. */
pthreadpool_t pthreadpool_create(size_t threads_count);
size_t pthreadpool_get_threads_count(pthreadpool_t threadpool);
void pthreadpool_destroy(pthreadpool_t threadpool);

typedef void (*pthreadpool_task_1d_t)(void*, size_t);
void pthreadpool_parallelize_1d(pthreadpool_t threadpool, pthreadpool_task_1d_t task, void* context,
    size_t range, uint32_t flags);

typedef void (*pthreadpool_task_1d_tile_1d_t)(void*, size_t, size_t);
void pthreadpool_parallelize_1d_tile_1d(pthreadpool_t threadpool, pthreadpool_task_1d_tile_1d_t task,
    void* context, size_t range, size_t tile, uint32_t flags);

typedef void (*pthreadpool_task_2d_t)(void*, size_t, size_t);
void pthreadpool_parallelize_2d(pthreadpool_t threadpool, pthreadpool_task_2d_t task, void* context,
    size_t range_i, size_t range_j, uint32_t flags);

typedef void (*pthreadpool_task_2d_tile_1d_t)(void*, size_t, size_t, size_t);
void pthreadpool_parallelize_2d_tile_1d(pthreadpool_t threadpool, pthreadpool_task_2d_tile_1d_t task,
    void* context, size_t range_i, size_t range_j, size_t tile_j, uint32_t flags);

typedef void (*pthreadpool_task_2d_tile_2d_t)(void*, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_2d_tile_2d(pthreadpool_t threadpool, pthreadpool_task_2d_tile_2d_t task,
    void* context, size_t range_i, size_t range_j, size_t tile_i, size_t tile_j, uint32_t flags);

typedef void (*pthreadpool_task_3d_t)(void*, size_t, size_t, size_t);
void pthreadpool_parallelize_3d(pthreadpool_t threadpool, pthreadpool_task_3d_t task, void* context,
    size_t range_i, size_t range_j, size_t range_k, uint32_t flags);

typedef void (*pthreadpool_task_3d_tile_1d_t)(void*, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_3d_tile_1d(pthreadpool_t threadpool, pthreadpool_task_3d_tile_1d_t task,
    void* context, size_t range_i, size_t range_j, size_t range_k, size_t tile_k, uint32_t flags);

typedef void (*pthreadpool_task_3d_tile_2d_t)(void*, size_t, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_3d_tile_2d(pthreadpool_t threadpool, pthreadpool_task_3d_tile_2d_t task,
    void* context, size_t range_i, size_t range_j, size_t range_k, size_t tile_j, size_t tile_k,
    uint32_t flags);

typedef void (*pthreadpool_task_4d_t)(void*, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_4d(pthreadpool_t threadpool, pthreadpool_task_4d_t task, void* context,
    size_t range_i, size_t range_j, size_t range_k, size_t range_l, uint32_t flags);

typedef void (*pthreadpool_task_4d_tile_1d_t)(void*, size_t, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_4d_tile_1d(pthreadpool_t threadpool, pthreadpool_task_4d_tile_1d_t task,
    void* context, size_t range_i, size_t range_j, size_t range_k, size_t range_l, size_t tile_l,
    uint32_t flags);

typedef void (*pthreadpool_task_4d_tile_2d_t)(void*, size_t, size_t, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_4d_tile_2d(pthreadpool_t threadpool, pthreadpool_task_4d_tile_2d_t task,
    void* context, size_t range_i, size_t range_j, size_t range_k, size_t range_l, size_t tile_k,
    size_t tile_l, uint32_t flags);

typedef void (*pthreadpool_task_5d_t)(void*, size_t, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_5d(pthreadpool_t threadpool, pthreadpool_task_5d_t task, void* context,
    size_t range_i, size_t range_j, size_t range_k, size_t range_l, size_t range_m, uint32_t flags);

typedef void (*pthreadpool_task_5d_tile_1d_t)(void*, size_t, size_t, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_5d_tile_1d(pthreadpool_t threadpool, pthreadpool_task_5d_tile_1d_t task,
    void* context, size_t range_i, size_t range_j, size_t range_k, size_t range_l, size_t range_m,
    size_t tile_m, uint32_t flags);

typedef void (*pthreadpool_task_5d_tile_2d_t)(void*, size_t, size_t, size_t, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_5d_tile_2d(pthreadpool_t threadpool, pthreadpool_task_5d_tile_2d_t task,
    void* context, size_t range_i, size_t range_j, size_t range_k, size_t range_l, size_t range_m,
    size_t tile_l, size_t tile_m, uint32_t flags);

typedef void (*pthreadpool_task_6d_t)(void*, size_t, size_t, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_6d(pthreadpool_t threadpool, pthreadpool_task_6d_t task, void* context,
    size_t range_i, size_t range_j, size_t range_k, size_t range_l, size_t range_m, size_t range_n,
    uint32_t flags);

typedef void (*pthreadpool_task_6d_tile_1d_t)(void*, size_t, size_t, size_t, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_6d_tile_1d(pthreadpool_t threadpool, pthreadpool_task_6d_tile_1d_t task,
    void* context, size_t range_i, size_t range_j, size_t range_k, size_t range_l, size_t range_m,
    size_t range_n, size_t tile_n, uint32_t flags);

typedef void (*pthreadpool_task_6d_tile_2d_t)(void*, size_t, size_t, size_t, size_t, size_t, size_t, size_t,
    size_t);
void pthreadpool_parallelize_6d_tile_2d(pthreadpool_t threadpool, pthreadpool_task_6d_tile_2d_t task,
    void* context, size_t range_i, size_t range_j, size_t range_k, size_t range_l, size_t range_m,
    size_t range_n, size_t tile_m, size_t tile_n, uint32_t flags);

/* These also tell a task which kind of core it runs on. This pool always passes the default. */

typedef void (*pthreadpool_task_1d_with_id_t)(void*, uint32_t, size_t);
void pthreadpool_parallelize_1d_with_uarch(pthreadpool_t threadpool, pthreadpool_task_1d_with_id_t task,
    void* context, uint32_t default_uarch_index, uint32_t max_uarch_index, size_t range, uint32_t flags);

typedef void (*pthreadpool_task_2d_tile_2d_with_id_t)(void*, uint32_t, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_2d_tile_2d_with_uarch(pthreadpool_t threadpool,
    pthreadpool_task_2d_tile_2d_with_id_t task, void* context, uint32_t default_uarch_index,
    uint32_t max_uarch_index, size_t range_i, size_t range_j, size_t tile_i, size_t tile_j, uint32_t flags);

typedef void (*pthreadpool_task_3d_tile_2d_with_id_t)(void*, uint32_t, size_t, size_t, size_t, size_t,
    size_t);
void pthreadpool_parallelize_3d_tile_2d_with_uarch(pthreadpool_t threadpool,
    pthreadpool_task_3d_tile_2d_with_id_t task, void* context, uint32_t default_uarch_index,
    uint32_t max_uarch_index, size_t range_i, size_t range_j, size_t range_k, size_t tile_j, size_t tile_k,
    uint32_t flags);

typedef void (*pthreadpool_task_4d_tile_2d_with_id_t)(void*, uint32_t, size_t, size_t, size_t, size_t, size_t,
    size_t);
void pthreadpool_parallelize_4d_tile_2d_with_uarch(pthreadpool_t threadpool,
    pthreadpool_task_4d_tile_2d_with_id_t task, void* context, uint32_t default_uarch_index,
    uint32_t max_uarch_index, size_t range_i, size_t range_j, size_t range_k, size_t range_l, size_t tile_k,
    size_t tile_l, uint32_t flags);

typedef void (*pthreadpool_task_2d_tile_1d_with_id_t)(void*, uint32_t, size_t, size_t, size_t);
void pthreadpool_parallelize_2d_tile_1d_with_uarch(pthreadpool_t threadpool,
    pthreadpool_task_2d_tile_1d_with_id_t task, void* context, uint32_t default_uarch_index,
    uint32_t max_uarch_index, size_t range_i, size_t range_j, size_t tile_j, uint32_t flags);

typedef void (*pthreadpool_task_3d_tile_1d_with_id_t)(void*, uint32_t, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_3d_tile_1d_with_uarch(pthreadpool_t threadpool,
    pthreadpool_task_3d_tile_1d_with_id_t task, void* context, uint32_t default_uarch_index,
    uint32_t max_uarch_index, size_t range_i, size_t range_j, size_t range_k, size_t tile_k, uint32_t flags);

/* These pass the number of the task's thread before the indices. The calling thread is 0. */

typedef void (*pthreadpool_task_1d_with_thread_t)(void*, size_t, size_t);
void pthreadpool_parallelize_1d_with_thread(pthreadpool_t threadpool, pthreadpool_task_1d_with_thread_t task,
    void* context, size_t range, uint32_t flags);

typedef void (*pthreadpool_task_2d_with_thread_t)(void*, size_t, size_t, size_t);
void pthreadpool_parallelize_2d_with_thread(pthreadpool_t threadpool, pthreadpool_task_2d_with_thread_t task,
    void* context, size_t range_i, size_t range_j, uint32_t flags);

typedef void (*pthreadpool_task_3d_tile_1d_with_thread_t)(void*, size_t, size_t, size_t, size_t, size_t);
void pthreadpool_parallelize_3d_tile_1d_with_thread(pthreadpool_t threadpool,
    pthreadpool_task_3d_tile_1d_with_thread_t task, void* context, size_t range_i, size_t range_j,
    size_t range_k, size_t tile_k, uint32_t flags);

typedef void (*pthreadpool_task_2d_tile_1d_with_id_with_thread_t)(void*, uint32_t, size_t, size_t, size_t,
    size_t);
void pthreadpool_parallelize_2d_tile_1d_with_uarch_with_thread(pthreadpool_t threadpool,
    pthreadpool_task_2d_tile_1d_with_id_with_thread_t task, void* context, uint32_t default_uarch_index,
    uint32_t max_uarch_index, size_t range_i, size_t range_j, size_t tile_j, uint32_t flags);

typedef void (*pthreadpool_task_3d_tile_1d_with_id_with_thread_t)(void*, uint32_t, size_t, size_t, size_t,
    size_t, size_t);
void pthreadpool_parallelize_3d_tile_1d_with_uarch_with_thread(pthreadpool_t threadpool,
    pthreadpool_task_3d_tile_1d_with_id_with_thread_t task, void* context, uint32_t default_uarch_index,
    uint32_t max_uarch_index, size_t range_i, size_t range_j, size_t range_k, size_t tile_k, uint32_t flags);

/* The older names, without flags. */
#ifndef PTHREADPOOL_NO_DEPRECATED_API

typedef void (*pthreadpool_function_1d_t)(void*, size_t);
void pthreadpool_compute_1d(pthreadpool_t threadpool, pthreadpool_function_1d_t task, void* context,
    size_t range);

typedef void (*pthreadpool_function_1d_tiled_t)(void*, size_t, size_t);
void pthreadpool_compute_1d_tiled(pthreadpool_t threadpool, pthreadpool_function_1d_tiled_t task,
    void* context, size_t range, size_t tile);

typedef void (*pthreadpool_function_2d_t)(void*, size_t, size_t);
void pthreadpool_compute_2d(pthreadpool_t threadpool, pthreadpool_function_2d_t task, void* context,
    size_t range_i, size_t range_j);

typedef void (*pthreadpool_function_2d_tiled_t)(void*, size_t, size_t, size_t, size_t);
void pthreadpool_compute_2d_tiled(pthreadpool_t threadpool, pthreadpool_function_2d_tiled_t task,
    void* context, size_t range_i, size_t range_j, size_t tile_i, size_t tile_j);

typedef void (*pthreadpool_function_3d_tiled_t)(void*, size_t, size_t, size_t, size_t, size_t, size_t);
void pthreadpool_compute_3d_tiled(pthreadpool_t threadpool, pthreadpool_function_3d_tiled_t task,
    void* context, size_t range_i, size_t range_j, size_t range_k, size_t tile_i, size_t tile_j,
    size_t tile_k);

typedef void (*pthreadpool_function_4d_tiled_t)(void*, size_t, size_t, size_t, size_t, size_t, size_t, size_t,
    size_t);
void pthreadpool_compute_4d_tiled(pthreadpool_t threadpool, pthreadpool_function_4d_tiled_t task,
    void* context, size_t range_i, size_t range_j, size_t range_k, size_t range_l, size_t tile_i,
    size_t tile_j, size_t tile_k, size_t tile_l);

#endif

#ifdef __cplusplus
}

/* In C++ a task may be any callable object, which takes the place of both `task` and `context`. */
#define PTHREADPOOL_SIZES_1(type) type a
#define PTHREADPOOL_SIZES_2(type) PTHREADPOOL_SIZES_1(type), type b
#define PTHREADPOOL_SIZES_3(type) PTHREADPOOL_SIZES_2(type), type c
#define PTHREADPOOL_SIZES_4(type) PTHREADPOOL_SIZES_3(type), type d
#define PTHREADPOOL_SIZES_5(type) PTHREADPOOL_SIZES_4(type), type e
#define PTHREADPOOL_SIZES_6(type) PTHREADPOOL_SIZES_5(type), type f
#define PTHREADPOOL_SIZES_7(type) PTHREADPOOL_SIZES_6(type), type g
#define PTHREADPOOL_SIZES_8(type) PTHREADPOOL_SIZES_7(type), type h
#define PTHREADPOOL_OVERLOAD(loop, SIZES) \
    template <class Task> \
    inline void pthreadpool_parallelize_##loop(pthreadpool_t threadpool, const Task& task, SIZES(size_t), \
                                               uint32_t flags = 0) { \
        struct Adapter { \
            static void call(void* context, SIZES(size_t)) { (*static_cast<const Task*>(context))(SIZES()); } \
        }; \
        pthreadpool_parallelize_##loop(threadpool, &Adapter::call, const_cast<Task*>(&task), SIZES(), flags); \
    }

PTHREADPOOL_OVERLOAD(1d, PTHREADPOOL_SIZES_1)
PTHREADPOOL_OVERLOAD(1d_tile_1d, PTHREADPOOL_SIZES_2)
PTHREADPOOL_OVERLOAD(2d, PTHREADPOOL_SIZES_2)
PTHREADPOOL_OVERLOAD(2d_tile_1d, PTHREADPOOL_SIZES_3)
PTHREADPOOL_OVERLOAD(2d_tile_2d, PTHREADPOOL_SIZES_4)
PTHREADPOOL_OVERLOAD(3d, PTHREADPOOL_SIZES_3)
PTHREADPOOL_OVERLOAD(3d_tile_1d, PTHREADPOOL_SIZES_4)
PTHREADPOOL_OVERLOAD(3d_tile_2d, PTHREADPOOL_SIZES_5)
PTHREADPOOL_OVERLOAD(4d, PTHREADPOOL_SIZES_4)
PTHREADPOOL_OVERLOAD(4d_tile_1d, PTHREADPOOL_SIZES_5)
PTHREADPOOL_OVERLOAD(4d_tile_2d, PTHREADPOOL_SIZES_6)
PTHREADPOOL_OVERLOAD(5d, PTHREADPOOL_SIZES_5)
PTHREADPOOL_OVERLOAD(5d_tile_1d, PTHREADPOOL_SIZES_6)
PTHREADPOOL_OVERLOAD(5d_tile_2d, PTHREADPOOL_SIZES_7)
PTHREADPOOL_OVERLOAD(6d, PTHREADPOOL_SIZES_6)
PTHREADPOOL_OVERLOAD(6d_tile_1d, PTHREADPOOL_SIZES_7)
PTHREADPOOL_OVERLOAD(6d_tile_2d, PTHREADPOOL_SIZES_8)
#endif

#endif
