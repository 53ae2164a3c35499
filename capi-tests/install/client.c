/* A client that only creates and destroys its pool, and must still get threads. */
#include "thread_count.h"

int main(void) {
    const size_t count = 1 << 18;
    const float* input = operand_array(count);
    float* output = result_array(count);
    pthreadpool_t pool = pthreadpool_create(3);
    OK(nnp_initialize());
    OK_ON_THREADS(3, input, count, nnp_relu_output(1, count, input, output, 1, pool));
    CHECK(memcmp(input, output, count * sizeof(float)) == 0);
    pthreadpool_destroy(pool);
    return 0;
}
