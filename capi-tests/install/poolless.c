/* A client that calls no function of a pool, so that nothing but libnnpack refers to one. */
#include "check.h"

int main(void) {
    float value = -2;
    OK(nnp_initialize());
    OK(nnp_relu_output(1, 1, &value, &value, 0.5f, NULL));
    CHECK(value == -1);
    return 0;
}
