// Every loop function of the companion pool visits each index once, and its flags and sleep work.
#include "check.h"
#include <dirent.h>
#include <sys/auxv.h>

#include <atomic>
#include <cfenv>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

static const size_t R[] = {5, 3, 4, 2, 3, 7};

// Counts the visits to each point of the first `axes` ranges.
struct Visits {
    size_t axes;
    mutable std::vector<std::atomic<int>> counts;

    explicit Visits(size_t axes) : axes(axes), counts(points(axes)) {}
    ~Visits() {
        for (auto& count : counts) CHECK(count == 1);
    }
    static size_t points(size_t axes) { return axes ? R[axes - 1] * points(axes - 1) : 1; }

    // The arguments are the starts on all axes, and then the lengths on the tiled ones.
    template <class... Sizes>
    void operator()(Sizes... sizes) const {
        visit({sizes...}, 0, 0);
    }
    void visit(const std::vector<size_t>& arguments, size_t axis, size_t point) const {
        if (axis == axes) return void(counts[point]++);
        const size_t tiled = arguments.size() - axes,
                     len = axis + tiled >= axes ? arguments[axis + tiled] : 1;
        CHECK(len <= 2 && arguments[axis] + len <= R[axis]);
        for (size_t at = arguments[axis]; at < arguments[axis] + len; at++)
            visit(arguments, axis + 1, point * R[axis] + at);
    }
    void* self() { return this; }
};

template <class... Sizes>
static void plain(void* visits, Sizes... sizes) {
    (*static_cast<Visits*>(visits))(sizes...);
}

template <class... Sizes>
static void with_core(void* visits, uint32_t core, Sizes... sizes) {
    CHECK(core == 2);
    plain(visits, sizes...);
}

#ifndef DEBIANS_HEADER
// A thread keeps its number, and no other has it.
static std::atomic<std::thread::id> owners[3];

template <class... Sizes>
static void with_thread(void* visits, size_t thread, Sizes... sizes) {
    std::thread::id owner;
    CHECK(thread < COUNT(owners));
    CHECK(owners[thread].compare_exchange_strong(owner, std::this_thread::get_id()) ||
          owner == std::this_thread::get_id());
    usleep(100);
    plain(visits, sizes...);
}

template <class... Sizes>
static void with_both(void* visits, uint32_t core, size_t thread, Sizes... sizes) {
    CHECK(core == 2);
    with_thread(visits, thread, sizes...);
}

static void later_loops(pthreadpool_t pool) {
    pthreadpool_parallelize_1d_with_thread(pool, with_thread, Visits(1).self(), 5, 0);
    pthreadpool_parallelize_2d_with_thread(pool, with_thread, Visits(2).self(), 5, 3, 0);
    pthreadpool_parallelize_3d_tile_1d_with_thread(pool, with_thread, Visits(3).self(), 5, 3, 4, 2, 0);
    pthreadpool_parallelize_2d_tile_1d_with_uarch(pool, with_core, Visits(2).self(), 2, 3, 5, 3, 2, 0);
    pthreadpool_parallelize_3d_tile_1d_with_uarch(pool, with_core, Visits(3).self(), 2, 3, 5, 3, 4, 2, 0);
    pthreadpool_parallelize_2d_tile_1d_with_uarch_with_thread(pool, with_both, Visits(2).self(), 2, 3, 5, 3,
                                                              2, 0);
    pthreadpool_parallelize_3d_tile_1d_with_uarch_with_thread(pool, with_both, Visits(3).self(), 2, 3, 5, 3,
                                                              4, 2, 0);
    CHECK(owners[0] == std::this_thread::get_id());
}
#endif

#define FAMILY(axes, ...)                                               \
    pthreadpool_parallelize_##axes##d(pool, Visits(axes), __VA_ARGS__); \
    pthreadpool_parallelize_##axes##d_tile_1d(pool, Visits(axes), __VA_ARGS__, 2)
#define TWICE_TILED(axes, ...) \
    FAMILY(axes, __VA_ARGS__); \
    pthreadpool_parallelize_##axes##d_tile_2d(pool, Visits(axes), __VA_ARGS__, 2, 2)

static void all_loops(pthreadpool_t pool) {
    FAMILY(1, 5);
    TWICE_TILED(2, 5, 3);
    TWICE_TILED(3, 5, 3, 4);
    TWICE_TILED(4, 5, 3, 4, 2);
    TWICE_TILED(5, 5, 3, 4, 2, 3);
    TWICE_TILED(6, 5, 3, 4, 2, 3, 7);
    pthreadpool_parallelize_1d_with_uarch(pool, with_core, Visits(1).self(), 2, 3, 5, 0);
    pthreadpool_parallelize_2d_tile_2d_with_uarch(pool, with_core, Visits(2).self(), 2, 3, 5, 3, 2, 2, 0);
    pthreadpool_parallelize_3d_tile_2d_with_uarch(pool, with_core, Visits(3).self(), 2, 3, 5, 3, 4, 2, 2, 0);
    pthreadpool_parallelize_4d_tile_2d_with_uarch(pool, with_core, Visits(4).self(), 2, 3, 5, 3, 4, 2, 2, 2,
                                                  PTHREADPOOL_FLAG_YIELD_WORKERS);
    pthreadpool_compute_1d(pool, plain, Visits(1).self(), 5);
    pthreadpool_compute_1d_tiled(pool, plain, Visits(1).self(), 5, 2);
    pthreadpool_compute_2d(pool, plain, Visits(2).self(), 5, 3);
    pthreadpool_compute_2d_tiled(pool, plain, Visits(2).self(), 5, 3, 2, 2);
    pthreadpool_compute_3d_tiled(pool, plain, Visits(3).self(), 5, 3, 4, 2, 2, 2);
    pthreadpool_compute_4d_tiled(pool, plain, Visits(4).self(), 5, 3, 4, 2, 2, 2, 2, 2);
    pthreadpool_parallelize_2d(pool, [](size_t, size_t) { CHECK(false); }, 5, 0);
}

static bool keeps_subnormals() {
    volatile float tiny = 1e-40f;
    return tiny * 2 != 0;
}

static bool rounds_upward() {
    volatile float one = 1, small = 1e-20f;
    return one + small > 1;
}

static size_t sleeping_workers() {
    size_t sleeping = 0;
    DIR* tasks = opendir("/proc/self/task");
    while (const dirent* task = readdir(tasks)) {
        std::string id, name, state;
        std::ifstream(std::string("/proc/self/task/") + task->d_name + "/stat") >> id >> name >> state;
        sleeping += name == "(pthreadpool)" && state == "S";
    }
    closedir(tasks);
    return sleeping;
}

int main() {
    const pthreadpool_t one_for_each_cpu = pthreadpool_create(0);
    CHECK(pthreadpool_get_threads_count(one_for_each_cpu) >= 1 &&
          pthreadpool_get_threads_count(nullptr) == 1);
    pthreadpool_destroy(one_for_each_cpu);
    pthreadpool_destroy(nullptr);
    all_loops(nullptr);

    const pthreadpool_t pool = pthreadpool_create(3);
    CHECK(pthreadpool_get_threads_count(pool) == 3);
    std::thread other(all_loops, pool);
    all_loops(pool);
    other.join();
#ifndef DEBIANS_HEADER
    later_loops(pool);
#endif
    CHECK(std::fesetround(FE_UPWARD) == 0);
    pthreadpool_parallelize_1d(
        nullptr, [](size_t) { CHECK(rounds_upward() && !keeps_subnormals()); }, 2,
        PTHREADPOOL_FLAG_DISABLE_DENORMALS);
    CHECK(rounds_upward() && std::fesetround(FE_TONEAREST) == 0);
    pthreadpool_parallelize_1d(
        pool, [](size_t) { CHECK(!keeps_subnormals()); }, 99, PTHREADPOOL_FLAG_DISABLE_DENORMALS);
#ifdef __aarch64__
    // FZ16 is for halves, and reads as zero on a CPU without their arithmetic.
    pthreadpool_parallelize_1d(
        pool, [](size_t) { CHECK(!(getauxval(AT_HWCAP) & HWCAP_FPHP) || (__builtin_aarch64_get_fpcr() >> 19 & 1)); }, 99,
        PTHREADPOOL_FLAG_DISABLE_DENORMALS);
#endif
    pthreadpool_parallelize_1d(pool, [](size_t) { CHECK(keeps_subnormals()); }, 99);
    for (int ms = 0; sleeping_workers() < 2; ms++) CHECK(ms < 20000 && usleep(1000) == 0);
    pthreadpool_destroy(pool);
}
