/* Measures what one core can do at best, for comparing the kernels with.
 * Usage: cc -O2 -march=native benches/peaks.c -o target/peaks && target/peaks
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef __AVX512F__
typedef float vector __attribute__((vector_size(64)));
#elif defined(__AVX__)
typedef float vector __attribute__((vector_size(32)));
#else
typedef float vector __attribute__((vector_size(16)));
#endif

/* Enough independent sums to hide the latency, and enough streams to keep memory busy. */
enum { SUMS = 12, STREAMS = 4, BYTES = 256 << 20, VECTORS = BYTES / sizeof(vector) };

static vector *source, *target;

static double multiply(void) {
    vector sums[SUMS], factor = source[SUMS];
    memcpy(sums, source, sizeof sums);
    for (int step = 0; step < VECTORS; step++) {
#pragma GCC unroll SUMS
        for (int sum = 0; sum < SUMS; sum++) sums[sum] += factor * sums[sum];
    }
    memcpy(target, sums, sizeof sums);
    return 2.0 * SUMS * BYTES / sizeof(float);
}

static double read_memory(void) {
    vector sum = {0};
    for (const vector* at = source; at < source + VECTORS / STREAMS; at++)
        sum += (at[0] + at[VECTORS / STREAMS]) + (at[2 * VECTORS / STREAMS] + at[3 * VECTORS / STREAMS]);
    *target = sum;
    return BYTES;
}

static double copy_memory(void) {
    memcpy(target, source, BYTES);
    return 2.0 * BYTES;
}

static void report(const char* unit, double (*work)(void)) {
    double best = 0;
    for (int round = 0; round < 20; round++) {
        const clock_t start = clock();
        const double done = work(), rate = done * CLOCKS_PER_SEC / (clock() - start);
        best = rate > best ? rate : best;
    }
    printf("%.1f %s\n", best / 1e9, unit);
}

int main(void) {
    source = aligned_alloc(64, BYTES), target = aligned_alloc(64, BYTES);
    if (!source || !target) return perror("peaks"), 1;
    /* Normal numbers, and so small that the sums stay as they are. */
    memset(source, 0x2F, BYTES);
    report("GFLOP/s of multiply-adds", multiply);
    report("GB/s read from memory", read_memory);
    report("GB/s read and written by memcpy", copy_memory);
    return 0;
}
