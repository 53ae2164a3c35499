/* Makes one call that works and one that is refused, and prints the instruction set. */
#include "convolution_case.h"

int main(void) {
    struct convolution_case c = make_case(square_layer(1, 1, 1, 3, 3, 1));
    OK(nnp_initialize());
    OK(nnp_convolution_output(WT8X8, 1, SHAPE(c.layer), c.input, c.kernel, NULL, result_array(9), NULL, NULL,
                              IDENTITY, NULL, NULL, NULL));
    CHECK(nnp_relu_output(0, 1, NULL, NULL, 0, NULL) == nnp_status_invalid_batch_size);
    puts(nnp_isa());
    return 0;
}
