/* Every status that a call can return, in the contract's order, with the outputs untouched. */
#include "convolution_case.h"

static struct {
    struct nnp_conv2d layer;
    int algorithm, strategy, activation;
    const float *parameter, *input, *kernel;
    float* output;
    char* workspace;
    size_t* workspace_size;
} a;
static float* output;
static struct nnp_profile profile;

static enum nnp_status infer(void) {
    memset(&profile, 0xFF, sizeof profile);
    return nnp_convolution_inference(a.algorithm, a.strategy, SHAPE(a.layer), a.layer.stride, a.input,
                                     a.kernel, NULL, a.output, a.workspace, a.workspace_size, a.activation,
                                     a.parameter, NULL, &profile);
}

#define REFUSED(status, call) CHECK((call) == nnp_status_##status && is_untouched(output, 64))
/* Expects the status, and then mends its cause, which uncovers the next. */
#define FIRST(status, mend)                                                                   \
    do {                                                                                      \
        REFUSED(status, infer());                                                             \
        CHECK(profile.total >= 0 && profile.input_transform + profile.kernel_transform == 0); \
        CHECK(profile.output_transform + profile.block_multiplication == 0);                  \
        mend;                                                                                 \
    } while (0)

static void inference(const float* values) {
    const float negative = -1, infinite = INFINITY;
    size_t size = 4, needed;
    a.algorithm = a.strategy = a.activation = 77, a.parameter = &negative;
    FIRST(uninitialized, OK(nnp_initialize()));
    FIRST(invalid_input_channels, a.layer.input_channels = SIZE_MAX);
    FIRST(invalid_output_channels, a.layer.output_channels = 1);
    FIRST(invalid_input_size, a.layer.input_size.width = a.layer.input_size.height = 2);
    FIRST(invalid_input_padding,
          (a.layer.kernel_size.width = a.layer.kernel_size.height = a.layer.input_padding.left = 3));
    FIRST(invalid_input_padding, a.layer.input_padding.left = 0);
    FIRST(invalid_output_subsampling, a.layer.stride.width = a.layer.stride.height = 1);
    FIRST(invalid_activation, a.activation = IDENTITY);
    FIRST(invalid_activation_parameters, a.activation = nnp_activation_relu);
    FIRST(invalid_activation_parameters, a.parameter = &infinite);
    FIRST(invalid_activation_parameters, a.parameter = NULL);
    FIRST(invalid_algorithm, a.algorithm = nnp_convolution_algorithm_direct);
    FIRST(unsupported_algorithm, a.algorithm = AUTO);
    FIRST(invalid_transform_strategy, a.strategy = COMPUTE);
    FIRST(invalid_kernel_size, a.layer.input_size.width = a.layer.input_size.height = 4);
    FIRST(unsupported_input_size, a.layer.input_channels = 1);
    FIRST(invalid_argument, (a.input = a.kernel = values, a.output = (float*)values + 15));
    FIRST(invalid_argument, a.output = (float*)((char*)output + 1));
    FIRST(misaligned_buffer, (a.output = output, a.workspace = (char*)(output + 32) + 2));
    FIRST(invalid_argument, a.workspace_size = &size);
    FIRST(misaligned_buffer, a.workspace += 2);
    FIRST(insufficient_buffer, (a.workspace = NULL, a.workspace_size = NULL, a.strategy = PRECOMPUTE));
    FIRST(invalid_argument, a.strategy = REUSE);
    FIRST(invalid_argument, (a.strategy = COMPUTE, a.workspace_size = &needed));
    FIRST(success, (a.workspace = guarded(needed), a.workspace_size = &size, size = needed - 1));
    FIRST(insufficient_buffer, CHECK(size++ == needed - 1));

    /* `precompute` ignores an image that is too small for the kernel. */
    a.strategy = PRECOMPUTE, a.layer.input_size.width = 1, a.workspace = NULL;
    FIRST(success, (a.workspace = guarded(size), size--));
    FIRST(insufficient_buffer, size++);
    OK(infer());
}

static void training(const float* values) {
    struct nnp_conv2d l = square_layer(1, 1, 1, 4, 3, 1);
    const enum nnp_activation relu = nnp_activation_relu;
    REFUSED(invalid_batch_size, nnp_convolution_output(99, 0, SHAPE(l), values, values, NULL, output, NULL,
                                                       NULL, 9, NULL, NULL, NULL));
    REFUSED(unsupported_activation, nnp_convolution_input_gradient(99, 1, SHAPE(l), values, values, output,
                                                                   NULL, NULL, relu, NULL, NULL, NULL));
    REFUSED(unsupported_activation, nnp_convolution_kernel_gradient(99, 1, SHAPE(l), values, values, output,
                                                                    NULL, NULL, relu, NULL, NULL, NULL));
    REFUSED(invalid_argument, nnp_conv2d_input_gradient(NULL, values, values, output, NULL, NULL, NULL));
    REFUSED(invalid_argument,
            nnp_conv2d_kernel_gradient(&l, values, values, output, output + 8, NULL, NULL, NULL));
    for (l.groups = 0; l.groups <= 2; l.groups++) {
        l.dilation.width = l.groups != 1;
        REFUSED(invalid_argument, nnp_conv2d_output(&l, COMPUTE, values, values, NULL, output, NULL, NULL,
                                                    IDENTITY, NULL, NULL));
    }
}

static void other_layers(const float* values) {
    const struct nnp_size none = {0, 1}, two = {2, 2}, three = {2, 3};
    const struct nnp_padding wide = {0, 2, 0, 0}, tight = {0, 0, 0, 0};
    const size_t shape[9] = {2, 3, 0}, slopes[9] = {1, 2, 1};
    struct nnp_pooling2d pooling = {1, 1, {2, 2}, {0, 0, 0, 0}, {3, 1}, {0, 1}, 7};
    REFUSED(invalid_batch_size, nnp_fully_connected_output(0, 0, 0, NULL, NULL, output, NULL, NULL));
    REFUSED(invalid_input_channels, nnp_fully_connected_inference(0, 0, NULL, NULL, output, NULL));
    REFUSED(invalid_output_channels, nnp_fully_connected_inference_f16f32(1, 0, NULL, NULL, output, NULL));
    REFUSED(misaligned_buffer,
            nnp_fully_connected_inference_f16f32(1, 1, values, (const char*)values + 1, output, NULL));
    REFUSED(invalid_channels, nnp_softmax_output(1, 0, values, output, NULL));
    REFUSED(invalid_argument, nnp_relu_output(1, 8, output + 1, output, 0, NULL));
    REFUSED(invalid_input_size, nnp_max_pooling_output(0, 0, none, wide, none, none, NULL, output, NULL));
    REFUSED(invalid_pooling_size, nnp_max_pooling_output(0, 0, two, wide, none, none, NULL, output, NULL));
    REFUSED(invalid_pooling_stride, nnp_max_pooling_output(0, 0, two, wide, two, three, NULL, output, NULL));
    REFUSED(invalid_input_padding, nnp_max_pooling_output(0, 0, two, wide, two, two, NULL, output, NULL));
    REFUSED(success, nnp_max_pooling_output(0, 5, two, tight, two, two, NULL, output, NULL));
    REFUSED(invalid_pooling_size, nnp_pooling2d_output(&pooling, values, output, NULL));
    pooling.pooling_size.width = 2;
    REFUSED(invalid_pooling_stride, nnp_pooling2d_output(&pooling, values, output, NULL));
    pooling.stride.width = 9;
    REFUSED(invalid_argument, nnp_pooling2d_input_gradient(&pooling, values, values, output, NULL));
    REFUSED(invalid_argument, nnp_prelu_output(6, 1, shape, slopes, values, values, output, NULL));
    REFUSED(invalid_argument,
            nnp_prelu_output(nnp_datatype_f32, 9, shape, slopes, values, values, output, NULL));
    REFUSED(invalid_argument,
            nnp_prelu_output(nnp_datatype_f32, 2, shape, slopes, values, values, output, NULL));
    REFUSED(invalid_input_size,
            nnp_prelu_output(nnp_datatype_f32, 3, shape, shape, values, values, output, NULL));
}

int main(void) {
    const float* values = operand_array(64);
    output = result_array(64);
    inference(values);
    OK(nnp_deinitialize());
    training(values);
    other_layers(values);
    return 0;
}
