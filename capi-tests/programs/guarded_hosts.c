/* Usage: guarded_hosts SCENARIO. Hosts that profile, sandbox or limit the library. */
#include "convolution_case.h"
#include <execinfo.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>

static struct convolution_case c;
static float* result;

static void convolve(pthreadpool_t pool) {
    OK(nnp_conv2d_output(&c.layer, COMPUTE, c.input, c.kernel, c.bias, result, NULL, NULL, IDENTITY, NULL,
                         pool));
}

static void* outermost_frame;
static volatile sig_atomic_t samples;

static void* find_outermost_frame(void) {
    void* frames[128];
    int count = backtrace(frames, COUNT(frames));
    return count > 0 ? frames[count - 1] : NULL;
}

#ifdef __x86_64__
/* qemu enters a handler with a misaligned stack. */
__attribute__((force_align_arg_pointer))
#endif
static void sample(int signal_number) {
    (void)signal_number;
    CHECK(find_outermost_frame() == outermost_frame);
    samples++;
}

static void convolve_in_task(void* unused, size_t index) {
    (void)unused, (void)index;
    convolve(NULL);
}

static void profiled(void) {
    const struct itimerval often = {{0, 500}, {0, 500}};
    outermost_frame = find_outermost_frame();
    /* The linker's stubs for lazy binding have no unwind information on AArch64. */
    pthreadpool_parallelize_1d(NULL, convolve_in_task, NULL, 1, 0);
    signal(SIGPROF, sample);
    CHECK(setitimer(ITIMER_PROF, &often, NULL) == 0);
    while (samples < 200)
        pthreadpool_parallelize_1d(NULL, convolve_in_task, NULL, 2, PTHREADPOOL_FLAG_DISABLE_DENORMALS);
    signal(SIGPROF, SIG_IGN);
}

/* Every worker is on the caller's CPU, which is when one would move. */
static void sandboxed(void) {
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
                                  BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setaffinity, 0, 1),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
                                  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog filter = {COUNT(rules), rules};
    const struct rlimit no_core = {0, 0};
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    CHECK(sched_setaffinity(0, sizeof here, &here) == 0 && setrlimit(RLIMIT_CORE, &no_core) == 0);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    pthreadpool_t pool = pthreadpool_create(3);
    for (int round = 0; round < 200; round++) convolve(pool);
    pthreadpool_destroy(pool);
}

static void short_of_memory(void) {
    for (rlim_t kilobytes = 100 << 10; kilobytes > 90 << 10; kilobytes -= 64) {
        const struct rlimit limit = {kilobytes << 10, kilobytes << 10};
        CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
        CHECK(pthreadpool_create(4096) == NULL);
    }
    convolve(NULL);
}

/* Work in proportion to any of these sizes would take hours, and so meet the alarm. */
static void vast(void) {
    const size_t side = (size_t)1 << 40, kernels[] = {1, 3, side};
    alarm(60);
    for (size_t k = 0; k < COUNT(kernels); k++) {
        struct nnp_conv2d l = {1, 1, 1, 1, {side, 1}, {0, 0, 0, 0}, {kernels[k], 1}, {side, 1}, {1, 1}};
        size_t size;
        OK(nnp_conv2d_output(&l, COMPUTE, NULL, NULL, NULL, NULL, NULL, &size, IDENTITY, NULL, NULL));
        OK(nnp_conv2d_input_gradient(&l, NULL, NULL, NULL, NULL, &size, NULL));
        OK(nnp_conv2d_kernel_gradient(&l, NULL, NULL, NULL, NULL, NULL, &size, NULL));
        CHECK(nnp_conv2d_input_gradient(&l, NULL, NULL, NULL, NULL, NULL, NULL) ==
              nnp_status_invalid_argument);
        l.input_size.width = l.stride.width = (size_t)1 << 56;
        CHECK(nnp_conv2d_input_gradient(&l, NULL, NULL, NULL, NULL, &size, NULL) ==
              nnp_status_unsupported_input_size);
    }
    convolve(NULL);
}

/* A bright half beside a half of zeros, as in a mask. */
static void masked(void) {
    const size_t side = c.layer.input_size.width;
    float *mask = result_array(c.input_count), *kernel = result_array(c.kernel_count);
    size_t size;
    for (size_t i = 0; i < c.input_count; i++) mask[i] = i % side < 9 ? 100 * fabsf(c.input[i]) : 0;
    for (size_t i = 0; i < c.kernel_count; i++) kernel[i] = fabsf(c.kernel[i]);
    OK(nnp_conv2d_output(&c.layer, PRECOMPUTE, NULL, NULL, NULL, NULL, NULL, &size, IDENTITY, NULL, NULL));
    float* precomputed = guarded(size);
    OK(nnp_conv2d_output(&c.layer, PRECOMPUTE, NULL, kernel, NULL, NULL, precomputed, &size, IDENTITY, NULL,
                         NULL));
    for (int call = 0; call < 3; call++) {
        OK(call == 2 ? nnp_conv2d_input_gradient(&c.layer, mask, kernel, result, NULL, NULL, NULL)
                     : nnp_conv2d_output(&c.layer, call ? REUSE : COMPUTE, mask, call ? precomputed : kernel,
                                         NULL, result, NULL, NULL, IDENTITY, NULL, NULL));
        for (size_t i = 0; i < c.output_count; i++) CHECK(i % side < 10 ? result[i] > 0 : result[i] == 0);
    }
    convolve(NULL);
}

static void plain_sums(void) {
    masked();
    CHECK(is_close(result, c.output, c.output_count, 3e-6));
}

int main(int argc, char** argv) {
    static const struct {
        const char* name;
        void (*run)(void);
    } scenarios[] = {{"profiled", profiled},
                     {"sandboxed", sandboxed},
                     {"short-of-memory", short_of_memory},
                     {"vast", vast},
                     {"masked", masked},
                     {"plain-sums", plain_sums}};
    c = make_case(square_layer(1, 32, 32, 24, 3, 1));
    result = result_array(c.output_count);
    OK(nnp_initialize());
    for (size_t i = 0; i < COUNT(scenarios); i++)
        if (argc == 2 && !strcmp(argv[1], scenarios[i].name)) scenarios[i].run();
    CHECK(is_close(result, c.output, c.output_count, 3e-5));
    return 0;
}
