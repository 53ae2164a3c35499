/* The call sequences of real clients. */
#include "convolution_case.h"
#include "thread_count.h"

#define THREADS 3
static pthreadpool_t pool;

/* PyTorch keeps one workspace for all layers, and grows it only when a call is refused. */
static void pytorch_layer(struct nnp_conv2d l, size_t threads) {
    static void* workspace;
    static size_t size = 12345;
    struct convolution_case c = make_case(l);
    float* output = result_array(c.output_count);
#define CALL(buffer)                                                                                       \
    (l.batch_size > 1                                                                                      \
         ? nnp_convolution_output(AUTO, l.batch_size, SHAPE(l), c.input, c.kernel, c.bias, output, buffer, \
                                  &size, IDENTITY, NULL, pool, NULL)                                       \
         : nnp_convolution_inference(AUTO, COMPUTE, SHAPE(l), l.stride, c.input, c.kernel, c.bias, output, \
                                     buffer, &size, IDENTITY, NULL, pool, NULL))
    if (workspace == NULL || CALL(workspace) == nnp_status_insufficient_buffer) {
        OK(CALL(NULL));
        CHECK(is_untouched(output, c.output_count));
        CHECK((workspace = realloc(workspace, size)) != NULL);
    }
    OK_ON_THREADS(threads, c.input, c.input_count, CALL(workspace));
    CHECK(is_close(output, c.output, c.output_count, 3e-5));
    release_arrays();
}

/* A workspace that only suffices for one thread must not cost the others. */
static void short_workspace(void) {
    struct convolution_case c = make_case(square_layer(4, 16, 16, 24, 3, 1));
    float* output = result_array(c.output_count);
    size_t alone, together;
    OK(nnp_convolution_output(AUTO, 4, SHAPE(c.layer), NULL, NULL, NULL, NULL, NULL, &alone, IDENTITY, NULL,
                              NULL, NULL));
    OK(nnp_convolution_output(AUTO, 4, SHAPE(c.layer), NULL, NULL, NULL, NULL, NULL, &together, IDENTITY,
                              NULL, pool, NULL));
    CHECK(alone < together);
    OK_ON_THREADS(THREADS, c.input, c.input_count,
                  nnp_convolution_output(AUTO, 4, SHAPE(c.layer), c.input, c.kernel, c.bias, output,
                                         guarded(alone), &alone, IDENTITY, NULL, pool, NULL));
    CHECK(is_close(output, c.output, c.output_count, 3e-5));
    release_arrays();
}

static void caffe2(void) {
    struct nnp_conv2d l = square_layer(1, 16, 32, 36, 3, 1);
    struct convolution_case c = make_case(l);
    float* output = result_array(c.output_count);
    struct nnp_profile p;
    size_t size = 0;
    OK(nnp_convolution_inference(WT8X8, PRECOMPUTE, SHAPE(l), l.stride, NULL, NULL, NULL, NULL, NULL, &size,
                                 IDENTITY, NULL, pool, NULL));
    float* kernel = guarded(size);
    OK(nnp_convolution_inference(WT8X8, PRECOMPUTE, SHAPE(l), l.stride, NULL, c.kernel, NULL, NULL, kernel,
                                 &size, IDENTITY, NULL, pool, &p));
    CHECK(p.kernel_transform > 0 && p.block_multiplication == 0);
#define FUSED(buffer)                                                                                    \
    nnp_convolution_inference(WT8X8, REUSE, SHAPE(l), l.stride, c.input, kernel, c.bias, output, buffer, \
                              &size, nnp_activation_relu, NULL, pool, &p)
    size = 4;
    CHECK(FUSED(guarded(4)) == nnp_status_insufficient_buffer && size == 4);
    OK(FUSED(NULL));
    OK_ON_THREADS(THREADS, c.input, c.input_count, FUSED(guarded(size)));
    for (size_t i = 0; i < c.output_count; i++) c.output[i] = fmax(c.output[i], 0);
    CHECK(is_close(output, c.output, c.output_count, 3e-5));
    CHECK(p.input_transform > 0 && p.output_transform > 0 && p.block_multiplication > 0);
    CHECK(p.input_transform + p.kernel_transform + p.output_transform + p.block_multiplication <= p.total);
    release_arrays();
}

static void tvm(void) {
    struct nnp_conv2d dummy = square_layer(1, 15, 21, 100, 3, 1), l = square_layer(1, 15, 21, 37, 3, 1);
    struct convolution_case c = make_case(l);
    size_t size = 21 * 15 * 8 * 8 * sizeof(float);
    float *kernel = guarded(size), *output = result_array(c.output_count);
    OK(nnp_convolution_inference(WT8X8, PRECOMPUTE, SHAPE(dummy), dummy.stride, NULL, c.kernel, NULL, NULL,
                                 kernel, &size, IDENTITY, NULL, pool, NULL));
    OK(nnp_convolution_inference(WT8X8, REUSE, SHAPE(l), l.stride, NULL, NULL, NULL, NULL, NULL, &size,
                                 IDENTITY, NULL, pool, NULL));
    OK_ON_THREADS(THREADS, c.input, c.input_count,
                  nnp_convolution_inference(WT8X8, REUSE, SHAPE(l), l.stride, c.input, kernel, c.bias, output,
                                            guarded(size), &size, IDENTITY, NULL, pool, NULL));
    CHECK(is_close(output, c.output, c.output_count, 3e-5));
    release_arrays();
}

static void add_bias(void* context, size_t channel, size_t pixel) {
    void** pair = context;
    ((float*)pair[1])[channel * 24 * 24 + pixel] += ((const float*)pair[0])[channel];
}

static void darknet(void) {
    struct nnp_conv2d l = square_layer(1, 16, 24, 24, 3, 1);
    struct convolution_case c = make_case(l);
    float* output = result_array(c.output_count);
    void* context[] = {(void*)c.bias, output};
    OK_ON_THREADS(
        THREADS, c.input, c.input_count,
        nnp_convolution_inference(nnp_convolution_algorithm_implicit_gemm,
                                  nnp_convolution_transform_strategy_tuple_based, SHAPE(l), l.stride, c.input,
                                  c.kernel, NULL, output, NULL, NULL, IDENTITY, NULL, pool, NULL));
    pthreadpool_compute_2d(pool, add_bias, context, 24, 24 * 24);
    CHECK(is_close(output, c.output, c.output_count, 3e-6));
    release_arrays();
}

int main(void) {
    pool = pthreadpool_create(THREADS);
    OK(nnp_initialize());
    pytorch_layer(square_layer(2, 2, 2, 4, 3, 1), 1);
    pytorch_layer(square_layer(6, 16, 16, 24, 3, 1), THREADS);
    /* Large enough to be worth every thread, even with AVX-512. */
    pytorch_layer(square_layer(1, 24, 48, 72, 1, 2), THREADS);
    short_workspace();
    caffe2();
    tvm();
    darknet();
    pthreadpool_destroy(pool);
    return 0;
}
