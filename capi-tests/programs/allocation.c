/* Usage: allocation SCENARIO|MODEL. When the library may allocate, and what happens if it cannot. */
#include "convolution_case.h"
#include <errno.h>
#include <sys/resource.h>

/* These replace glibc's, to count the calls. */
static size_t allocations;
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t);
static void* counted(void* memory) {
    __atomic_add_fetch(&allocations, 1, __ATOMIC_SEQ_CST);
    return memory;
}
void* malloc(size_t size) { return counted(__libc_malloc(size)); }
void* calloc(size_t count, size_t size) { return counted(__libc_calloc(count, size)); }
int posix_memalign(void** memory, size_t alignment, size_t size) {
    return (*memory = counted(__libc_memalign(alignment, size))) ? 0 : ENOMEM;
}

static struct convolution_case c;
static float* result;
static pthreadpool_t pool;

static enum nnp_status run(int pass, void* workspace, size_t* size) {
    if (pass == 0)
        return nnp_conv2d_output(&c.layer, COMPUTE, c.input, c.kernel, c.bias, result, workspace, size,
                                 IDENTITY, NULL, pool);
    if (pass == 1)
        return nnp_conv2d_input_gradient(&c.layer, c.grad_output, c.kernel, result, workspace, size, pool);
    return nnp_conv2d_kernel_gradient(&c.layer, c.input, c.grad_output, result, NULL, workspace, size, pool);
}

static void start_worker(void* unused, size_t index) { (void)unused, (void)index; }

/* A repeated call of a prepared layer allocates nothing, nor does any call with a workspace. */
static void prepared(void) {
    struct nnp_conv layer = {sizeof layer, 2, 2, 64, 64, 1, {28, 28}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {0},
                             NNP_CONV_CHANNELS_LAST, nnp_function_silu, {0}};
    struct nnp_prepared_conv* made;
    size_t size, before;
    OK(nnp_conv_output(&layer, NULL, NULL, NULL, NULL, NULL, NULL, &size, pool));
    before = allocations;
    OK(nnp_conv_output(&layer, c.input, c.kernel, c.bias, c.input, result, guarded(size), &size, pool));
    CHECK(allocations == before);
    OK(nnp_prepared_conv_create(&layer, c.kernel, c.bias, &made, pool));
    for (int call = 0; call < 2; call++) {
        before = allocations;
        OK(nnp_prepared_conv_output(made, 2, layer.input_size, c.input, NULL, result, pool));
    }
    CHECK(allocations == before);
    nnp_prepared_conv_destroy(made);
}

/* Not even the first run of a plan allocates. */
static void planned(const char* path) {
    struct nnp_model* model;
    struct nnp_plan* plan;
    struct nnp_tensor shape = {NULL, nnp_datatype_f32, 4, {2, 1, 200, 200}};
    const void* inputs[] = {c.input};
    void* outputs[] = {result};
    size_t before;
    OK(nnp_model_load(path, 0, &model, NULL));
    OK(nnp_plan_create(model, &shape, &plan, pool, NULL));
    before = allocations;
    OK(nnp_plan_run(plan, inputs, outputs, pool));
    CHECK(allocations == before);
}

int main(int argc, char** argv) {
    CHECK(argc == 2);
    c = make_case(square_layer(2, 64, 64, 28, 3, 1));
    result = result_array(c.output_count);
    OK(nnp_initialize());
    if (!strcmp(argv[1], "exhausted")) {
        struct rlimit limit, none;
        CHECK(getrlimit(RLIMIT_AS, &limit) == 0);
        none = limit, none.rlim_cur = 0;
        CHECK(setrlimit(RLIMIT_AS, &none) == 0);
        for (int pass = 0; pass < 3; pass++)
            CHECK(run(pass, NULL, NULL) == nnp_status_out_of_memory && is_untouched(result, c.output_count));
        CHECK(setrlimit(RLIMIT_AS, &limit) == 0);
        OK(run(0, NULL, NULL));
        CHECK(is_close(result, c.output, c.output_count, 3e-5));
        return 0;
    }
    pool = pthreadpool_create(3);
    pthreadpool_compute_1d(pool, start_worker, NULL, 3);
    if (!strcmp(argv[1], "prepared")) return prepared(), 0;
    if (strstr(argv[1], ".onnx")) return planned(argv[1]), 0;
    for (int pass = 0; pass < 3; pass++) {
        size_t size, before = allocations;
        bool own = !strcmp(argv[1], "none-with-workspace");
        OK(run(pass, NULL, own ? &size : NULL));
        CHECK(own || allocations > before);
        before = allocations;
        OK(own ? run(pass, guarded(size), &size) : run(pass, NULL, NULL));
        CHECK(allocations == before);
        OK(nnp_deinitialize());
    }
    return 0;
}
