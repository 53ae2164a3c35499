/* A client with no C library. It passes structs by value, and asks for a profile where there is no clock. */
#include <nnpack.h>

__attribute__((export_name("check"))) bool check(void) {
    const float input[] = {1, 2, 3, 4}, kernel[] = {1, 1}, bias[] = {10};
    float output[2];
    struct nnp_profile profile;
    nnp_initialize();
    enum nnp_status status = nnp_convolution_output(
        nnp_convolution_algorithm_auto, 1, 1, 1, (struct nnp_size){2, 2}, (struct nnp_padding){0, 0, 0, 0},
        (struct nnp_size){2, 1}, input, kernel, bias, output, NULL, NULL, nnp_activation_identity, NULL, NULL,
        &profile);
    const bool has_vectors = nnp_isa()[1] == 'i';
    return status == nnp_status_success && output[0] == 13 && output[1] == 17 && profile.total == 0 && has_vectors;
}
