/* PReLU for every broadcast up to rank 5 in every type, with every array against a guard page.
 * The values are small integers and the slopes are halves, so each product is exact in the float types.
 */
#include "check.h"

static const size_t element_sizes[] = {4, 2, 2, 4, 1, 1};

static void store(enum nnp_datatype type, void* array, size_t index, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    switch ((int)type) {
        case nnp_datatype_f32:
            ((float*)array)[index] = value;
            break;
        case nnp_datatype_f16:
            ((uint16_t*)array)[index] =
                (uint16_t)((bits >> 16 & 0x8000) |
                           (value == 0 ? 0 : ((bits & 0x7FFFFFFF) >> 13) - (112 << 10)));
            break;
        case nnp_datatype_bf16:
            ((uint16_t*)array)[index] = (uint16_t)(bits >> 16);
            break;
        case nnp_datatype_s32:
            ((int32_t*)array)[index] = (int32_t)nearbyintf(value);
            break;
        case nnp_datatype_s8:
            ((int8_t*)array)[index] = (int8_t)nearbyintf(value);
            break;
        case nnp_datatype_u8:
            ((uint8_t*)array)[index] = (uint8_t)nearbyintf(fmaxf(value, 0));
            break;
    }
}

static void check(enum nnp_datatype type, size_t rank, unsigned pattern, pthreadpool_t pool) {
    size_t *shape = guarded(rank * sizeof(size_t)), *slope_shape = guarded(rank * sizeof(size_t)), count = 1,
           slopes = 1;
    for (size_t axis = 0; axis < rank; axis++) {
        count *= shape[axis] = next_between(2, rank > 2 ? 6 : 50);
        slopes *= slope_shape[axis] = pattern >> axis & 1 ? shape[axis] : 1;
    }
    size_t bytes = count * element_sizes[type];
    void *x = guarded(bytes), *g = guarded(bytes), *y = guarded(bytes), *dx = guarded(bytes),
         *result = guarded(bytes);
    float *slope = result_array(slopes), *grad_slope = result_array(slopes),
          lowest = type == nnp_datatype_u8 ? 0 : -9;
    double* dw = zeros(slopes);
    for (size_t i = 0; i < slopes; i++) slope[i] = (float)next_between(0, 8) / 2 - 2;
    for (size_t i = 0; i < count; i++) {
        size_t owner = 0;
        for (size_t axis = rank, rest = i, stride = 1; axis-- > 0;
             rest /= shape[axis], stride *= slope_shape[axis])
            owner += rest % shape[axis] % slope_shape[axis] * stride;
        float value = lowest + (float)next_between(0, 18), grad = lowest + (float)next_between(0, 18);
        float factor = value > 0 ? 1 : slope[owner];
        store(type, x, i, value), store(type, g, i, grad), store(type, y, i, value * factor),
            store(type, dx, i, grad * factor);
        dw[owner] += fminf(value, 0) * grad;
    }
    protect(x, bytes, PROT_READ), protect(g, bytes, PROT_READ),
        protect(slope, slopes * sizeof(float), PROT_READ);
    OK(nnp_prelu_output(type, rank, shape, slope_shape, x, slope, result, pool));
    CHECK(memcmp(result, y, bytes) == 0);
    OK(nnp_prelu_gradient(type, rank, shape, slope_shape, g, x, slope, result, grad_slope, pool));
    CHECK(memcmp(result, dx, bytes) == 0 && is_close(grad_slope, dw, slopes, 0));
    OK(nnp_prelu_output(type, rank, shape, slope_shape, memcpy(result, x, bytes), slope, result, pool));
    CHECK(memcmp(result, y, bytes) == 0);
    OK(nnp_prelu_gradient(type, rank, shape, slope_shape, memcpy(result, g, bytes), x, slope, result, NULL,
                          pool));
    OK(nnp_prelu_gradient(type, rank, shape, slope_shape, g, x, slope, NULL,
                          grad_slope = result_array(slopes), pool));
    CHECK(memcmp(result, dx, bytes) == 0 && is_close(grad_slope, dw, slopes, 0));
    release_arrays();
}

int main(void) {
    pthreadpool_t pool = pthreadpool_create(2);
    OK(nnp_initialize());
    for (int type = nnp_datatype_f32; type <= nnp_datatype_u8; type++)
        for (size_t rank = 1; rank <= 5; rank++)
            for (unsigned round = 0; round < 2u << rank; round++) {
                flush_with_end = round % 2 == 0;
                check((enum nnp_datatype)type, rank, round / 2, pool);
            }
    pthreadpool_destroy(pool);
    return 0;
}
