/* A call leaves the caller's rounding and traps as they were, and the registers that Windows says it must keep. */
#include "check.h"
#include <xmmintrin.h>

enum { CHANNELS = 32, SIDE = 24, FLOATS = CHANNELS * SIDE * SIDE, KEPT_REGISTERS = 10 };

static const float *input, *kernel;
static float* output;
static pthreadpool_t pool;

static void convolve(void) {
    const struct nnp_size image = {SIDE, SIDE}, window = {3, 3};
    OK(nnp_convolution_output(nnp_convolution_algorithm_auto, 1, CHANNELS, CHANNELS, image,
                              (struct nnp_padding){1, 1, 1, 1}, window, input, kernel, NULL, output, NULL, NULL,
                              nnp_activation_identity, NULL, pool, NULL));
}

/* Fills xmm6 to xmm15 from `values`, calls `function`, and stores them back. */
void call_with_registers(__m128* values, void (*function)(void));
__asm__(".globl call_with_registers\n"
        "call_with_registers:\n"
        "push %rbx; sub $32, %rsp; mov %rcx, %rbx\n"
        ".irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n movups 16 * (\\n - 6)(%rbx), %xmm\\n\n .endr\n"
        "call *%rdx\n"
        ".irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n movups %xmm\\n, 16 * (\\n - 6)(%rbx)\n .endr\n"
        "add $32, %rsp; pop %rbx; ret");

int main(void) {
    input = operand_array(FLOATS), kernel = operand_array(CHANNELS * CHANNELS * 9);
    float* nearest = output = result_array(FLOATS);
    __m128 registers[KEPT_REGISTERS];
    OK(nnp_initialize());
    convolve();

    output = result_array(FLOATS), pool = pthreadpool_create(3);
    memcpy(registers, input, sizeof registers);
    const unsigned usual = _mm_getcsr(), upward_and_trapping = _MM_ROUND_UP;
    _mm_setcsr(upward_and_trapping);
    call_with_registers(registers, convolve);
    const unsigned after = _mm_getcsr();
    _mm_setcsr(usual);
    CHECK(after == upward_and_trapping && memcmp(registers, input, sizeof registers) == 0);
    CHECK(memcmp(nearest, output, FLOATS * sizeof(float)) == 0);
    pthreadpool_destroy(pool);
    return 0;
}
