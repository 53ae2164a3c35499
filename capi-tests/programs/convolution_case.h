/* A convolution layer with its operands, and its three passes in double precision. */
#ifndef CONVOLUTION_CASE_H
#define CONVOLUTION_CASE_H

#include "check.h"

#define AUTO nnp_convolution_algorithm_auto
#define WT8X8 nnp_convolution_algorithm_wt8x8
#define COMPUTE nnp_convolution_transform_strategy_compute
#define PRECOMPUTE nnp_convolution_transform_strategy_precompute
#define REUSE nnp_convolution_transform_strategy_reuse
#define IDENTITY nnp_activation_identity
/* The arguments that NNPACK's four convolution functions have in common. */
#define SHAPE(layer)                                                                            \
    (layer).input_channels, (layer).output_channels, (layer).input_size, (layer).input_padding, \
        (layer).kernel_size

struct convolution_case {
    struct nnp_conv2d layer;
    size_t input_count, kernel_count, output_count;
    const float *input, *kernel, *bias, *grad_output;
    double *output, *grad_input, *grad_kernel, *grad_bias;
};

/* A square layer that keeps the size of its image at stride 1. */
static inline struct nnp_conv2d square_layer(size_t batch, size_t inputs, size_t outputs, size_t side,
                                             size_t kernel, size_t stride) {
    size_t pad = kernel / 2;
    struct nnp_conv2d layer = {
        batch, inputs, outputs, 1, {side, side}, {pad, pad, pad, pad}, {kernel, kernel}, {stride, stride},
        {1, 1}};
    return layer;
}

static inline struct convolution_case make_case(struct nnp_conv2d l) {
    struct nnp_size image = l.input_size, kernel = l.kernel_size;
    struct nnp_padding pad = l.input_padding;
    size_t height = (pad.top + image.height + pad.bottom - (kernel.height - 1) * l.dilation.height - 1) /
                        l.stride.height +
                    1;
    size_t width =
        (pad.left + image.width + pad.right - (kernel.width - 1) * l.dilation.width - 1) / l.stride.width + 1;
    size_t inputs = l.input_channels / l.groups, taps = kernel.height * kernel.width;
    struct convolution_case c;
    c.layer = l;
    c.input_count = l.batch_size * l.input_channels * image.height * image.width;
    c.kernel_count = l.output_channels * inputs * taps;
    c.output_count = l.batch_size * l.output_channels * height * width;
    c.input = operand_array(c.input_count), c.grad_input = zeros(c.input_count);
    c.kernel = operand_array(c.kernel_count), c.grad_kernel = zeros(c.kernel_count);
    c.bias = operand_array(l.output_channels), c.grad_bias = zeros(l.output_channels);
    c.grad_output = operand_array(c.output_count), c.output = zeros(c.output_count);
    for (size_t o = 0; o < c.output_count; o++) {
        size_t plane = o / (height * width), channel = plane % l.output_channels;
        size_t first =
            plane / l.output_channels * l.input_channels + channel / (l.output_channels / l.groups) * inputs;
        c.output[o] = c.bias[channel];
        c.grad_bias[channel] += c.grad_output[o];
        for (size_t tap = 0; tap < taps; tap++) {
            size_t y =
                o / width % height * l.stride.height + tap / kernel.width * l.dilation.height - pad.top;
            size_t x = o % width * l.stride.width + tap % kernel.width * l.dilation.width - pad.left;
            for (size_t source = 0; source < inputs && y < image.height && x < image.width; source++) {
                size_t i = ((first + source) * image.height + y) * image.width + x;
                size_t k = (channel * inputs + source) * taps + tap;
                c.output[o] += (double)c.input[i] * c.kernel[k];
                c.grad_input[i] += (double)c.grad_output[o] * c.kernel[k];
                c.grad_kernel[k] += (double)c.grad_output[o] * c.input[i];
            }
        }
    }
    return c;
}

#endif
