/* All seven convolution functions, with every array and the workspace against a guard page. */
#include "convolution_case.h"

static pthreadpool_t pool;
static void* workspace;
static size_t workspace_size;
static float* result;
#define WORKSPACE workspace, &workspace_size

/* Makes `call` as a query, and then in a workspace of just that size. */
#define WITH_WORKSPACE(call)                 \
    do {                                     \
        workspace = NULL;                    \
        OK(call);                            \
        CHECK(workspace_size > 0);           \
        workspace = guarded(workspace_size); \
        OK(call);                            \
    } while (0)

#define MATCHES(exact, count, call)                   \
    do {                                              \
        result = result_array(count);                 \
        WITH_WORKSPACE(call);                         \
        CHECK(is_close(result, exact, count, limit)); \
    } while (0)

/* Moves the precomputed kernel out of the workspace, to where it cannot be written. */
static const float* keep_precomputed(void) {
    void* copy = memcpy(guarded(workspace_size), workspace, workspace_size);
    protect(copy, workspace_size, PROT_READ);
    return copy;
}

static struct nnp_conv2d random_layer(size_t least_taps, size_t most_taps) {
    struct nnp_conv2d l = square_layer(next_between(1, 2), next_between(1, 19), next_between(1, 19), 1, 1, 1);
    size_t width = l.kernel_size.width = next_between(least_taps, most_taps);
    size_t height = l.kernel_size.height = next_between(least_taps, most_taps);
    l.input_size.width = width + next_between(0, 18), l.input_size.height = height + next_between(0, 8);
    l.input_padding.top = next_between(0, height - 1),
    l.input_padding.bottom = next_between(0, height - 1) / 2;
    l.input_padding.left = next_between(0, width - 1) / 2, l.input_padding.right = next_between(0, width - 1);
    return l;
}

static void classic(enum nnp_convolution_algorithm algorithm, size_t least_taps, size_t most_taps,
                    size_t stride, double limit) {
    struct nnp_conv2d l = random_layer(least_taps, most_taps);
    struct convolution_case c = make_case(l);
    size_t n = l.batch_size;
    MATCHES(c.output, c.output_count,
            nnp_convolution_output(algorithm, n, SHAPE(l), c.input, c.kernel, c.bias, result, WORKSPACE,
                                   IDENTITY, NULL, pool, NULL));
    MATCHES(c.grad_input, c.input_count,
            nnp_convolution_input_gradient(algorithm, n, SHAPE(l), c.grad_output, c.kernel, result, WORKSPACE,
                                           IDENTITY, NULL, pool, NULL));
    MATCHES(c.grad_kernel, c.kernel_count,
            nnp_convolution_kernel_gradient(algorithm, n, SHAPE(l), c.input, c.grad_output, result, WORKSPACE,
                                            IDENTITY, NULL, pool, NULL));

    l.batch_size = 1, l.stride.width = l.stride.height = stride;
    c = make_case(l);
    MATCHES(c.output, c.output_count,
            nnp_convolution_inference(algorithm, COMPUTE, SHAPE(l), l.stride, c.input, c.kernel, c.bias,
                                      result, WORKSPACE, IDENTITY, NULL, pool, NULL));
    WITH_WORKSPACE(nnp_convolution_inference(algorithm, PRECOMPUTE, SHAPE(l), l.stride, NULL, c.kernel, NULL,
                                             NULL, WORKSPACE, IDENTITY, NULL, pool, NULL));
    const float *precomputed = keep_precomputed(), slope = 0.5f;
    for (size_t i = 0; i < c.output_count; i++) c.output[i] *= c.output[i] < 0 ? slope : 1;
    MATCHES(c.output, c.output_count,
            nnp_convolution_inference(algorithm, REUSE, SHAPE(l), l.stride, c.input, precomputed, c.bias,
                                      result, WORKSPACE, nnp_activation_relu, &slope, pool, NULL));
    release_arrays();
}

static void general(struct nnp_conv2d l) {
    const double limit = 3e-5;
    struct convolution_case c = make_case(l);
    float* grad_bias = result_array(l.output_channels);
    MATCHES(
        c.output, c.output_count,
        nnp_conv2d_output(&l, COMPUTE, c.input, c.kernel, c.bias, result, WORKSPACE, IDENTITY, NULL, pool));
    WITH_WORKSPACE(
        nnp_conv2d_output(&l, PRECOMPUTE, NULL, c.kernel, NULL, NULL, WORKSPACE, IDENTITY, NULL, pool));
    const float* precomputed = keep_precomputed();
    MATCHES(
        c.output, c.output_count,
        nnp_conv2d_output(&l, REUSE, c.input, precomputed, c.bias, result, WORKSPACE, IDENTITY, NULL, pool));
    MATCHES(c.grad_input, c.input_count,
            nnp_conv2d_input_gradient(&l, c.grad_output, c.kernel, result, WORKSPACE, pool));
    MATCHES(c.grad_kernel, c.kernel_count,
            nnp_conv2d_kernel_gradient(&l, c.input, c.grad_output, result, grad_bias, WORKSPACE, pool));
    CHECK(is_close(grad_bias, c.grad_bias, l.output_channels, 3e-6));
    release_arrays();
}

int main(void) {
    pthreadpool_t threads = pthreadpool_create(3);
    OK(nnp_initialize());
    for (size_t round = 0; round < (getenv("NNPACK_TEST_EMULATED") ? 2u : 12u); round++) {
        flush_with_end = round % 2 == 0, pool = round % 3 == 0 ? threads : NULL;
        classic(AUTO, 1, 5, 1 + round % 3, 3e-5);
        classic(nnp_convolution_algorithm_ft8x8, 1, 8, 1, 3e-6);
        classic(nnp_convolution_algorithm_ft16x16, 1, 11, 1, 3e-6);
        classic(WT8X8, 3, 3, 1 + round / 2 % 2, 3e-5);
        classic(nnp_convolution_algorithm_implicit_gemm, 1, 5, 1 + round % 4, 3e-6);
        classic(nnp_convolution_algorithm_direct, 1, 1, 1, 3e-6);
        classic(nnp_convolution_algorithm_wt8x8_fp16, 3, 3, 2, 3e-5);
        for (int depthwise = 0; depthwise < 2; depthwise++) {
            struct nnp_conv2d l = random_layer(1, 4);
            l.groups = depthwise ? l.input_channels : 2;
            l.input_channels *= depthwise ? 1 : 2,
                l.output_channels = l.groups * (depthwise ? 1 + round % 2 : l.output_channels);
            l.stride.width = next_between(1, 3), l.stride.height = next_between(1, 2);
            l.dilation.height = next_between(1, 2), l.input_padding.bottom += 4;
            general(l);
        }
    }
    pthreadpool_destroy(threads);
    return 0;
}
