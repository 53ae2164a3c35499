/* Every enum value, struct size and offset, and the functions that work before initialisation. */
#include "check.h"

#define STATUS(name, value) \
    CHECK(nnp_status_##name == value && strcmp(nnp_status_string(nnp_status_##name), unknown) != 0)
#define AT_WORD(type, field, index) CHECK(offsetof(struct type, field) == (index) * sizeof(size_t))

static void statuses(void) {
    const char* unknown = nnp_status_string((enum nnp_status)99);
    CHECK(unknown != NULL && *unknown != 0);
    STATUS(success, 0);
    STATUS(invalid_batch_size, 2);
    STATUS(invalid_channels, 3);
    STATUS(invalid_input_channels, 4);
    STATUS(invalid_output_channels, 5);
    STATUS(invalid_input_size, 10);
    STATUS(invalid_input_stride, 11);
    STATUS(invalid_input_padding, 12);
    STATUS(invalid_kernel_size, 13);
    STATUS(invalid_pooling_size, 14);
    STATUS(invalid_pooling_stride, 15);
    STATUS(invalid_algorithm, 16);
    STATUS(invalid_transform_strategy, 17);
    STATUS(invalid_output_subsampling, 13);
    STATUS(invalid_activation, 14);
    STATUS(invalid_activation_parameters, 15);
    STATUS(invalid_argument, 18);
    STATUS(unsupported_input_size, 20);
    STATUS(unsupported_input_stride, 21);
    STATUS(unsupported_input_padding, 22);
    STATUS(unsupported_kernel_size, 23);
    STATUS(unsupported_pooling_size, 24);
    STATUS(unsupported_pooling_stride, 25);
    STATUS(unsupported_algorithm, 26);
    STATUS(unsupported_transform_strategy, 27);
    STATUS(unsupported_activation, 28);
    STATUS(unsupported_activation_parameters, 29);
    STATUS(uninitialized, 50);
    STATUS(unsupported_hardware, 51);
    STATUS(out_of_memory, 52);
    STATUS(insufficient_buffer, 53);
    STATUS(misaligned_buffer, 54);
    STATUS(internal_error, 55);
    CHECK(strstr(nnp_status_string(13), "kernel size") && strstr(nnp_status_string(13), "subsampling"));
    CHECK(strstr(nnp_status_string(14), "pooling size") && strstr(nnp_status_string(14), "activation"));
    CHECK(strstr(nnp_status_string(15), "pooling stride") && strstr(nnp_status_string(15), "parameters"));
}

static void enums(void) {
    CHECK(sizeof(enum nnp_status) == sizeof(int));
    CHECK(nnp_activation_identity == 0);
    CHECK(nnp_activation_relu == 1);
    CHECK(nnp_convolution_algorithm_auto == 0);
    CHECK(nnp_convolution_algorithm_ft8x8 == 1);
    CHECK(nnp_convolution_algorithm_ft16x16 == 2);
    CHECK(nnp_convolution_algorithm_wt8x8 == 3);
    CHECK(nnp_convolution_algorithm_implicit_gemm == 4);
    CHECK(nnp_convolution_algorithm_direct == 5);
    CHECK(nnp_convolution_algorithm_wt8x8_fp16 == 6);
    CHECK(nnp_convolution_transform_strategy_compute == 1);
    CHECK(nnp_convolution_transform_strategy_precompute == 2);
    CHECK(nnp_convolution_transform_strategy_reuse == 3);
    CHECK(nnp_convolution_transform_strategy_block_based == 1);
    CHECK(nnp_convolution_transform_strategy_tuple_based == 1);
    CHECK(nnp_datatype_f32 == 0);
    CHECK(nnp_datatype_f16 == 1);
    CHECK(nnp_datatype_bf16 == 2);
    CHECK(nnp_datatype_s32 == 3);
    CHECK(nnp_datatype_s8 == 4);
    CHECK(nnp_datatype_u8 == 5);
    CHECK(nnp_pooling_kind_max == 0);
    CHECK(nnp_pooling_kind_average == 1);
    CHECK(nnp_pooling_kind_average_with_padding == 2);
    CHECK(nnp_pooling_kind_max_rounded_up == 3);
    CHECK(nnp_pooling_kind_average_rounded_up == 4);
    CHECK(nnp_pooling_kind_average_with_padding_rounded_up == 5);
}

static void structs(void) {
    AT_WORD(nnp_size, width, 0);
    AT_WORD(nnp_size, height, 1);
    CHECK(sizeof(struct nnp_size) == 2 * sizeof(size_t));
    AT_WORD(nnp_padding, top, 0);
    AT_WORD(nnp_padding, right, 1);
    AT_WORD(nnp_padding, bottom, 2);
    AT_WORD(nnp_padding, left, 3);
    CHECK(sizeof(struct nnp_padding) == 4 * sizeof(size_t));
    CHECK(offsetof(struct nnp_profile, total) == 0 * sizeof(double));
    CHECK(offsetof(struct nnp_profile, input_transform) == 1 * sizeof(double));
    CHECK(offsetof(struct nnp_profile, kernel_transform) == 2 * sizeof(double));
    CHECK(offsetof(struct nnp_profile, output_transform) == 3 * sizeof(double));
    CHECK(offsetof(struct nnp_profile, block_multiplication) == 4 * sizeof(double));
    CHECK(sizeof(struct nnp_profile) == 5 * sizeof(double));
    AT_WORD(nnp_conv2d, batch_size, 0);
    AT_WORD(nnp_conv2d, input_channels, 1);
    AT_WORD(nnp_conv2d, output_channels, 2);
    AT_WORD(nnp_conv2d, groups, 3);
    AT_WORD(nnp_conv2d, input_size, 4);
    AT_WORD(nnp_conv2d, input_padding, 6);
    AT_WORD(nnp_conv2d, kernel_size, 10);
    AT_WORD(nnp_conv2d, stride, 12);
    AT_WORD(nnp_conv2d, dilation, 14);
    CHECK(sizeof(struct nnp_conv2d) == 16 * sizeof(size_t));
    AT_WORD(nnp_pooling2d, batch_size, 0);
    AT_WORD(nnp_pooling2d, channels, 1);
    AT_WORD(nnp_pooling2d, input_size, 2);
    AT_WORD(nnp_pooling2d, input_padding, 4);
    AT_WORD(nnp_pooling2d, pooling_size, 8);
    AT_WORD(nnp_pooling2d, stride, 10);
    AT_WORD(nnp_pooling2d, kind, 12);
    CHECK(sizeof(struct nnp_pooling2d) == 13 * sizeof(size_t));
}

int main(void) {
    unsigned major, minor, patch;
    statuses();
    enums();
    structs();
    CHECK(NNPACK_EXTENSIONS == 1 && sscanf(nnp_version(), "%u.%u.%u", &major, &minor, &patch) == 3);
    CHECK(*nnp_isa() != 0 && strstr("avx512 avx2 sse2 neon scalar", nnp_isa()));
    return 0;
}
