/* Usage: stall. Times calls that take turns with a short OpenMP loop, whose threads spin in between. */
#include <nnpack.h>
#include <omp.h>
#include <stdio.h>

enum { INPUTS = 1024, OUTPUTS = 1000, CALLS = 16000 };
static float input[INPUTS], kernel[INPUTS * OUTPUTS], output[OUTPUTS];

static double seconds(pthreadpool_t pool, int has_loop) {
    const double start = omp_get_wtime();
    for (int call = 0; call < CALLS; call++) {
#pragma omp parallel for if (has_loop)
        for (int i = 0; i < INPUTS; i++) input[i] = (float)(i + call);
        nnp_fully_connected_inference(INPUTS, OUTPUTS, input, kernel, output, pool);
    }
    return omp_get_wtime() - start;
}

int main(void) {
    pthreadpool_t pool = pthreadpool_create(2);
    nnp_initialize();
    for (int i = 0; i < INPUTS * OUTPUTS; i++) kernel[i] = (float)(i % 7);
    for (int round = 0; round < 6; round++) {
        const int has_loop = round % 2;
        const double alone = seconds(NULL, has_loop);
        printf("%s OpenMP: %.2f s alone, %.2f x with the pool\n", has_loop ? "beside " : "without", alone,
               seconds(pool, has_loop) / alone);
    }
    pthreadpool_destroy(pool);
    return 0;
}
