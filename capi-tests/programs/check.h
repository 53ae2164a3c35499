/* What the test programs share: assertions, seeded values, and arrays between guard pages. */
#ifndef CHECK_H
#define CHECK_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <math.h>
#include <nnpack.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(condition)                                                    \
    do {                                                                    \
        if (!(condition)) {                                                 \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            exit(1);                                                        \
        }                                                                   \
    } while (0)
#define OK(call) CHECK((call) == nnp_status_success)
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Uniform in (-1, 1). */
static inline float next_value(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return ((float)(state >> 41) + 0.5f) / (1 << 22) - 1;
}

static inline size_t next_between(size_t low, size_t high) {
    return low + (size_t)((next_value() + 1) / 2 * (double)(high - low + 1));
}

/* Every array touches a guard page: the one after it, or if this is false the one before it. */
static bool flush_with_end = true;
static struct {
    char* start;
    size_t length;
} mappings[64];
static size_t mapping_count;

/* Every byte is 0xFF, so every float is NaN. */
static inline void* guarded(size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), inner = (bytes + page - 1) / page * page;
    int guard = getenv("NNPACK_TEST_READABLE_GUARDS") ? PROT_READ : PROT_NONE;
    char* start = (char*)mmap(NULL, inner + 2 * page, guard, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(start != MAP_FAILED && mapping_count < COUNT(mappings));
    CHECK(mprotect(start + page, inner, PROT_READ | PROT_WRITE) == 0);
    mappings[mapping_count].start = start;
    mappings[mapping_count++].length = inner + 2 * page;
    return memset(start + page + (flush_with_end ? inner - bytes : 0), 0xFF, bytes);
}

static inline void release_arrays(void) {
    for (; mapping_count > 0; mapping_count--)
        munmap(mappings[mapping_count - 1].start, mappings[mapping_count - 1].length);
}

static inline void protect(const void* array, size_t bytes, int protection) {
    size_t offset = (uintptr_t)array % (size_t)sysconf(_SC_PAGESIZE);
    CHECK(mprotect((char*)array - offset, bytes + offset, protection) == 0);
}

static inline float* result_array(size_t count) { return (float*)guarded(count * sizeof(float)); }

/* Seeded values that cannot be written. */
static inline const float* operand_array(size_t count) {
    float* values = result_array(count);
    for (size_t i = 0; i < count; i++) values[i] = next_value();
    protect(values, count * sizeof(float), PROT_READ);
    return values;
}

static inline double* zeros(size_t count) {
    return (double*)memset(guarded(count * sizeof(double)), 0, count * sizeof(double));
}

/* Whether each difference is within `limit` of the largest exact magnitude, or of one half. */
static inline bool is_close(const float* got, const double* exact, size_t count, double limit) {
    double scale = 0.5;
    for (size_t i = 0; i < count; i++) scale = isfinite(exact[i]) ? fmax(scale, fabs(exact[i])) : scale;
    for (size_t i = 0; i < count; i++)
        if (got[i] != exact[i] && !(fabs(got[i] - exact[i]) <= limit * scale)) return false;
    return true;
}

static inline bool is_untouched(const float* values, size_t count) {
    for (size_t i = 0; i < count * sizeof(float); i++)
        if (((const unsigned char*)values)[i] != 0xFF) return false;
    return true;
}

#endif
