/* Usage: hosts SCENARIO. Things that the program around the library may do. */
#include "convolution_case.h"
#include <fenv.h>
#include <pthread.h>
#include <sys/wait.h>

static struct convolution_case c;
static pthread_barrier_t start;

/* Runs the layers with the deepest stacks and the most shared state, and checks the convolutions. */
static void* exercise(void* pool) {
    float *result = malloc(c.output_count * sizeof(float)), slope = 0.5f;
    const size_t shape[] = {c.input_count}, one[] = {1}, batch = c.layer.batch_size;
    struct nnp_conv2d l = c.layer;
    for (int algorithm = AUTO; algorithm <= nnp_convolution_algorithm_implicit_gemm; algorithm++) {
        size_t size;
        OK(nnp_convolution_output(algorithm, batch, SHAPE(l), c.input, c.kernel, c.bias, result, NULL, NULL,
                                  IDENTITY, NULL, pool, NULL));
        CHECK(is_close(result, c.output, c.output_count, 3e-5));
        OK(nnp_convolution_kernel_gradient(algorithm, batch, SHAPE(l), c.input, c.grad_output, result, NULL,
                                           NULL, IDENTITY, NULL, pool, NULL));
        CHECK(is_close(result, c.grad_kernel, c.kernel_count, 3e-5));
        OK(nnp_convolution_inference(algorithm, PRECOMPUTE, SHAPE(l), l.stride, NULL, NULL, NULL, NULL, NULL,
                                     &size, IDENTITY, NULL, pool, NULL));
        void* precomputed = malloc(size);
        OK(nnp_convolution_inference(algorithm, PRECOMPUTE, SHAPE(l), l.stride, NULL, c.kernel, NULL, NULL,
                                     precomputed, &size, IDENTITY, NULL, pool, NULL));
        free(precomputed);
        OK(nnp_deinitialize());
    }
    OK(nnp_softmax_output(1, c.input_count, c.input, result, pool));
    OK(nnp_prelu_gradient(nnp_datatype_f16, 1, shape, one, c.input, c.input, c.bias, result, &slope, pool));
    free(result);
    return NULL;
}

static void* race_to_initialize(void* pool) {
    pthread_barrier_wait(&start);
    OK(nnp_initialize());
    return exercise(pool);
}

static void on_threads(unsigned count, size_t stack, pthreadpool_t pool) {
    pthread_t threads[8];
    pthread_attr_t attributes;
    CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, stack) == 0);
    CHECK(pthread_barrier_init(&start, NULL, count) == 0);
    for (unsigned i = 0; i < count; i++)
        CHECK(pthread_create(&threads[i], &attributes, race_to_initialize, pool) == 0);
    for (unsigned i = 0; i < count; i++) pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&start);
}

static void fork_after_use(pthreadpool_t pool) {
    int status;
    OK(nnp_initialize());
    exercise(pool);
    /* This leaves scratch memory in the cache that the child inherits. */
    OK(nnp_conv2d_input_gradient(&c.layer, c.grad_output, c.kernel, result_array(c.input_count), NULL, NULL,
                                 pool));
    pid_t child = fork();
    if (child == 0) {
        alarm(120);
        exercise(NULL);
        /* qemu cannot start a thread in the child of a program that has threads. */
        if (!getenv("NNPACK_TEST_EMULATED")) exercise(pthreadpool_create(2));
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void check_worker_keeps_subnormals(void* unused, size_t index) {
    volatile float tiny = 1e-40f;
    (void)unused, (void)index;
    usleep(1000);
    CHECK(tiny * 2 != 0);
}

static void float_state(pthreadpool_t pool) {
    float *nearest = result_array(c.output_count), *upward = result_array(c.output_count), tiny = 1e-40f,
          huge = 1e30f, product;
    fenv_t before, after;
    OK(nnp_initialize());
    OK(nnp_conv2d_output(&c.layer, COMPUTE, c.input, c.kernel, c.bias, nearest, NULL, NULL, IDENTITY, NULL,
                         NULL));
    CHECK(fesetround(FE_UPWARD) == 0 && fegetenv(&before) == 0);
    OK(nnp_conv2d_output(&c.layer, COMPUTE, c.input, c.kernel, c.bias, upward, NULL, NULL, IDENTITY, NULL,
                         pool));
    OK(nnp_fully_connected_inference(1, 1, &tiny, &huge, &product, pool));
    CHECK(fegetenv(&after) == 0 && fegetround() == FE_UPWARD);
#ifdef __x86_64__
    /* The low six bits only record exceptions. */
    CHECK(before.__mxcsr >> 6 == after.__mxcsr >> 6);
#else
    CHECK(before.__fpcr == after.__fpcr);
#endif
    CHECK(product == 0 && memcmp(nearest, upward, c.output_count * sizeof(float)) == 0);
    pthreadpool_compute_1d(pool, check_worker_keeps_subnormals, NULL, 12);
}

/* Few Arm cores can trap, and there the layers run with the flags as they are. */
static void trapping(void) {
    const float extremes[] = {INFINITY, -INFINITY, 1e38f, 1e-40f};
    const struct nnp_pooling2d pooling = {1, 1, {2, 2}, {0, 0, 0, 0}, {2, 2}, {1, 1}, nnp_pooling_kind_average};
    float *result = result_array(c.output_count), small[4];
    struct nnp_profile profile;
    size_t size;
    OK(nnp_initialize());
    feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_ALL_EXCEPT);
    /* The workers inherit the traps. */
    pthreadpool_t pool = pthreadpool_create(3);
    OK(nnp_conv2d_input_gradient(&c.layer, NULL, NULL, NULL, NULL, &size, pool));
    OK(nnp_softmax_output(1, 4, extremes, small, pool));
    OK(nnp_relu_output(1, 4, extremes, small, 0, pool));
    OK(nnp_pooling2d_output(&pooling, extremes, small, pool));
    OK(nnp_pooling2d_input_gradient(&pooling, extremes + 3, NULL, small, pool));
    OK(nnp_fully_connected_output(1, 4, 1, extremes, extremes, small, pool, &profile));
    OK(nnp_convolution_output(AUTO, 2, SHAPE(c.layer), c.input, c.kernel, c.bias, result, NULL, NULL, IDENTITY,
                              NULL, pool, &profile));
    fedisableexcept(FE_ALL_EXCEPT);
    pthreadpool_destroy(pool);
    CHECK(is_close(result, c.output, c.output_count, 3e-5));
}

static void huge(pthreadpool_t pool) {
    const size_t side = 33000, count = side * side, outputs = (side / 8) * (side / 8);
    const struct nnp_pooling2d pooling = {1,      1,      {side, side},        {0, 0, 0, 0},
                                          {8, 8}, {8, 8}, nnp_pooling_kind_max};
    const struct nnp_conv2d layer = {1, 1, 1, 1, {side, side}, {0, 0, 0, 0}, {1, 1}, {8, 8}, {1, 1}};
    float *image = calloc(count, sizeof(float)), *output = result_array(outputs), weight = 3;
    CHECK(image != NULL && count * sizeof(float) > (size_t)1 << 32);
    image[count - 1] = -8, image[count - 7 * side - 8] = 2;
    OK(nnp_initialize());
    OK(nnp_relu_output(side, side, image, image, 0.5f, pool));
    CHECK(image[count - 1] == -4);
    OK(nnp_pooling2d_output(&pooling, image, output, pool));
    CHECK(output[outputs - 1] == 2 && output[outputs - 2] == 0);
    OK(nnp_conv2d_output(&layer, COMPUTE, image, &weight, NULL, output, NULL, NULL, IDENTITY, NULL, pool));
    CHECK(output[outputs - 1] == 6 && output[outputs - 2] == 0);
    free(image);
}

int main(int argc, char** argv) {
    pthreadpool_t pool = pthreadpool_create(3);
    CHECK(argc == 2);
    c = make_case(square_layer(2, 9, 11, 18, 3, 1));
    if (!strcmp(argv[1], "concurrent"))
        on_threads(8, 1 << 20, pool), on_threads(8, 1 << 20, NULL);
    else if (!strcmp(argv[1], "small-stack"))
        on_threads(1, 128 << 10, NULL);
    else if (!strcmp(argv[1], "fork"))
        fork_after_use(pool);
    else if (!strcmp(argv[1], "float-state"))
        float_state(pool);
    else if (!strcmp(argv[1], "trapping"))
        trapping();
    else if (!strcmp(argv[1], "huge"))
        huge(pool);
    else
        CHECK(!"a known scenario");
    pthreadpool_destroy(pool);
    return 0;
}
