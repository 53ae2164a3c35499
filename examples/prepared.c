/* Prepares a channels-last layer once, and runs it with a fused bias, residual and SiLU on images of two sizes. */
#include <nnpack.h>
#include <stdio.h>

enum { CHANNELS = 4, SIDE = 6, FLOATS = SIDE * SIDE * CHANNELS };

int main(void) {
    const struct nnp_conv layer = {
        .struct_size = sizeof layer, .rank = 2, .batch_size = 1, .groups = 1,
        .input_channels = CHANNELS, .output_channels = CHANNELS,
        .input_size = {SIDE, SIDE}, .kernel_size = {3, 3}, .stride = {1, 1}, .dilation = {1, 1},
        .padding_before = {1, 1}, .padding_after = {1, 1},
        .flags = NNP_CONV_CHANNELS_LAST, .function = nnp_function_silu,
    };
    float kernel[CHANNELS * CHANNELS * 3 * 3], bias[CHANNELS] = {0, -1, -2, -3}, image[FLOATS], output[FLOATS];
    for (size_t i = 0; i < sizeof kernel / sizeof *kernel; i++) kernel[i] = 0.0625f;
    for (size_t i = 0; i < FLOATS; i++) image[i] = 1;

    struct nnp_prepared_conv* prepared = NULL;
    nnp_initialize();
    enum nnp_status status = nnp_prepared_conv_create(&layer, kernel, bias, &prepared, /* pool */ NULL);
    for (size_t side = SIDE; side > 0 && status == nnp_status_success; side /= SIDE) {
        const size_t size[] = {side, side};
        status = nnp_prepared_conv_output(prepared, 1, size, image, /* residual */ image, output, NULL);
        printf("%zux%zu: the first pixel is %.3f %.3f %.3f %.3f\n", side, side, output[0], output[1], output[2], output[3]);
    }
    nnp_prepared_conv_destroy(prepared);
    puts(nnp_status_string(status));
    return status != nnp_status_success;
}
