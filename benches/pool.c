/* Usage: pool LIBNNPACK POOL_LIBRARY OTHER_POOL_LIBRARY
 * Times an empty dispatch on two threads with each pool, and what the first pool does to small calls.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <math.h>
#include <nnpack.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define FUNCTION(library, name) ((__typeof__(name)*)dlsym(library, #name))

/* Lowers `best` to the microseconds of one `call`, if a burst of them is faster. */
#define BURST(best, call)                                 \
    for (int group = 0; group < 20; group++) {            \
        double start = microseconds();                    \
        for (int repeat = 0; repeat < 20; repeat++) call; \
        best = fmin(best, (microseconds() - start) / 20); \
    }

static double microseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static void* load(const char* path) {
    void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) fprintf(stderr, "%s\n", dlerror()), exit(1);
    return library;
}

static void nothing(void* context, size_t index) { (void)context, (void)index; }

static void small_calls(void* nnpack, pthreadpool_t pool) {
    static float input[1 << 18], kernel[1 << 14], output[1 << 18];
    __typeof__(nnp_conv2d_output)* convolve = FUNCTION(nnpack, nnp_conv2d_output);
    __typeof__(nnp_relu_output)* relu = FUNCTION(nnpack, nnp_relu_output);
    FUNCTION(nnpack, nnp_initialize)();
    for (size_t side = 4; side <= 64; side += side / 2) {
        const struct nnp_conv2d layer = {1, 8, 8, 1, {side, side}, {1, 1, 1, 1}, {3, 3}, {1, 1}, {1, 1}};
        double times[4] = {INFINITY, INFINITY, INFINITY, INFINITY};
        for (int round = 0; round < 40; round++) {
            pthreadpool_t given = round % 2 ? pool : NULL;
            BURST(times[round % 2],
                  convolve(&layer, 1, input, kernel, NULL, output, NULL, NULL, 0, NULL, given));
            BURST(times[2 + round % 2], relu(64, side * side, input, output, 0, given));
        }
        printf(
            "%2zux%-2zu  convolution %6.2f us, with the pool %.2f x;  ReLU %6.2f us, with the pool %.2f x\n",
            side, side, times[0], times[1] / times[0], times[2], times[3] / times[2]);
    }
}

int main(int argc, char** argv) {
    if (argc != 4) return fprintf(stderr, "usage: pool LIBNNPACK POOL_LIBRARY OTHER_POOL_LIBRARY\n"), 2;
    for (int index = 2; index < argc; index++) {
        void* library = load(argv[index]);
        pthreadpool_t pool = FUNCTION(library, pthreadpool_create)(2);
        __typeof__(pthreadpool_parallelize_1d)* parallelize = FUNCTION(library, pthreadpool_parallelize_1d);
        double best = INFINITY;
        if (index == 2) small_calls(load(argv[1]), pool);
        for (int round = 0; round < 200; round++) BURST(best, parallelize(pool, nothing, NULL, 2, 0));
        printf("empty dispatch: %.3f us with %s\n", best, argv[index]);
        FUNCTION(library, pthreadpool_destroy)(pool);
    }
    return 0;
}
