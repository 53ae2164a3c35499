/* Fully connected, pooling, ReLU and softmax, with every array against a guard page. */
#include "check.h"

static pthreadpool_t pool;
static float* result;

#define MATCHES(exact, count, limit, call)            \
    do {                                              \
        result = result_array(count);                 \
        OK(call);                                     \
        CHECK(is_close(result, exact, count, limit)); \
    } while (0)

static void fully_connected(size_t batch, size_t inputs, size_t outputs) {
    const float *x = operand_array(batch * inputs), *w = operand_array(outputs * inputs),
                *g = operand_array(batch * outputs);
    double *y = zeros(batch * outputs), *dx = zeros(batch * inputs), *dw = zeros(outputs * inputs),
           *db = zeros(outputs);
    double* from_halves = zeros(outputs);
    uint16_t* halves = guarded(outputs * inputs * sizeof(uint16_t));
    float* grad_bias = result_array(outputs);
    for (size_t o = 0; o < outputs; o++) {
        for (size_t n = 0; n < batch; n++) db[o] += g[n * outputs + o];
        for (size_t i = 0, k = o * inputs; i < inputs; i++, k++) {
            halves[k] = (uint16_t)(0x3800 + next_between(0, 1023));
            from_halves[o] += (0.5 + (halves[k] & 1023) / 2048.0) * x[i];
            for (size_t n = 0; n < batch; n++) {
                y[n * outputs + o] += (double)x[n * inputs + i] * w[k];
                dx[n * inputs + i] += (double)g[n * outputs + o] * w[k];
                dw[k] += (double)g[n * outputs + o] * x[n * inputs + i];
            }
        }
    }
    protect(halves, outputs * inputs * sizeof(uint16_t), PROT_READ);
    MATCHES(y, batch * outputs, 3e-6,
            nnp_fully_connected_output(batch, inputs, outputs, x, w, result, pool, NULL));
    MATCHES(y, outputs, 3e-6, nnp_fully_connected_inference(inputs, outputs, x, w, result, pool));
    MATCHES(from_halves, outputs, 3e-6,
            nnp_fully_connected_inference_f16f32(inputs, outputs, x, halves, result, pool));
    MATCHES(dx, batch * inputs, 3e-6,
            nnp_fully_connected_input_gradient(batch, inputs, outputs, g, w, result, pool));
    MATCHES(dw, outputs * inputs, 3e-6,
            nnp_fully_connected_kernel_gradient(batch, inputs, outputs, x, g, result, grad_bias, pool));
    CHECK(is_close(grad_bias, db, outputs, 3e-6));
    release_arrays();
}

static void activations(size_t batch, size_t channels) {
    size_t count = batch * channels;
    const float *x = operand_array(count), *g = operand_array(count);
    double *relu = zeros(count), *relu_grad = zeros(count), *softmax = zeros(count),
           *softmax_grad = zeros(count);
    for (size_t row = 0; row < count; row += channels) {
        double total = 0, mean = 0;
        for (size_t i = row; i < row + channels; i++) total += exp(x[i]), mean += exp(x[i]) * g[i];
        for (size_t i = row; i < row + channels; i++) {
            relu[i] = x[i] < 0 ? x[i] / 4 : x[i], relu_grad[i] = x[i] < 0 ? g[i] / 4 : g[i];
            softmax[i] = exp(x[i]) / total, softmax_grad[i] = softmax[i] * (g[i] - mean / total);
        }
    }
#define COPY_OF(values) memcpy(result, values, count * sizeof(float))
    MATCHES(relu, count, 0, nnp_relu_output(batch, channels, x, result, 0.25f, pool));
    MATCHES(relu, count, 0, nnp_relu_output(batch, channels, COPY_OF(x), result, 0.25f, pool));
    MATCHES(relu_grad, count, 0, nnp_relu_input_gradient(batch, channels, g, x, result, 0.25f, pool));
    MATCHES(relu_grad, count, 0,
            nnp_relu_input_gradient(batch, channels, COPY_OF(g), x, result, 0.25f, pool));
    MATCHES(relu_grad, count, 0,
            nnp_relu_input_gradient(batch, channels, g, COPY_OF(x), result, 0.25f, pool));
    MATCHES(relu, count, 0,
            nnp_relu_input_gradient(batch, channels, result, COPY_OF(x), result, 0.25f, pool));
    MATCHES(softmax, count, 1e-6, nnp_softmax_output(batch, channels, COPY_OF(x), result, pool));
    MATCHES(softmax, count, 1e-6, nnp_softmax_output(batch, channels, x, result, pool));
    const float* y = result;
    MATCHES(softmax_grad, count, 1e-6, nnp_softmax_input_gradient(batch, channels, g, y, result, pool));
    MATCHES(softmax_grad, count, 1e-6,
            nnp_softmax_input_gradient(batch, channels, COPY_OF(g), y, result, pool));
    release_arrays();
}

static void softmax_axis(size_t batch, size_t channels, size_t positions) {
    size_t count = batch * channels * positions;
    const float *x = operand_array(count), *g = operand_array(count);
    double *y = zeros(count), *dx = zeros(count);
    for (size_t column = 0; column < batch * positions; column++) {
        size_t first = column / positions * channels * positions + column % positions;
        size_t end = first + channels * positions;
        double total = 0, mean = 0;
        for (size_t i = first; i < end; i += positions) total += exp(x[i]), mean += exp(x[i]) * g[i];
        for (size_t i = first; i < end; i += positions)
            y[i] = exp(x[i]) / total, dx[i] = y[i] * (g[i] - mean / total);
    }
    MATCHES(y, count, 1e-6, nnp_softmax_axis_output(batch, channels, positions, COPY_OF(x), result, pool));
    MATCHES(y, count, 1e-6, nnp_softmax_axis_output(batch, channels, positions, x, result, pool));
    const float* output = result;
    MATCHES(dx, count, 1e-6,
            nnp_softmax_axis_input_gradient(batch, channels, positions, g, output, result, pool));
    release_arrays();
}

static void pooling(struct nnp_pooling2d l, bool rounds_up) {
    struct nnp_size image = l.input_size, window = l.pooling_size, step = l.stride;
    struct nnp_padding pad = l.input_padding;
    size_t height =
        (pad.top + image.height + pad.bottom - window.height + (rounds_up ? step.height - 1 : 0)) /
            step.height +
        1;
    size_t width =
        (pad.left + image.width + pad.right - window.width + (rounds_up ? step.width - 1 : 0)) / step.width +
        1;
    size_t inputs = l.batch_size * l.channels * image.height * image.width,
           outputs = l.batch_size * l.channels * height * width;
    const float *x = operand_array(inputs), *g = operand_array(outputs);
    double *y = zeros(outputs), *dx = zeros(inputs);
    bool is_max = l.kind == nnp_pooling_kind_max;
    for (size_t o = 0; o < outputs; o++) {
        size_t members[25], count = 0, best = 0, area = window.height * window.width;
        for (size_t tap = 0; tap < area; tap++) {
            size_t row = o / width % height * step.height + tap / window.width - pad.top;
            size_t column = o % width * step.width + tap % window.width - pad.left;
            if (row < image.height && column < image.width)
                members[count++] = (o / (height * width) * image.height + row) * image.width + column;
        }
        double divisor = (double)(l.kind == nnp_pooling_kind_average ? count : area);
        for (size_t m = 0; m < count; m++) {
            best = x[members[m]] > x[members[best]] ? m : best;
            if (!is_max) y[o] += x[members[m]] / divisor, dx[members[m]] += g[o] / divisor;
        }
        if (is_max) y[o] = count ? x[members[best]] : -INFINITY;
        if (is_max && count) dx[members[best]] += g[o];
    }
    if (rounds_up) {
        MATCHES(y, outputs, 0,
                nnp_max_pooling_output(l.batch_size, l.channels, image, pad, window, step, x, result, pool));
    } else {
        MATCHES(y, outputs, is_max ? 0 : 1e-6, nnp_pooling2d_output(&l, x, result, pool));
        MATCHES(dx, inputs, 1e-6, nnp_pooling2d_input_gradient(&l, g, is_max ? x : NULL, result, pool));
    }
    release_arrays();
}

int main(void) {
    pthreadpool_t threads = pthreadpool_create(3);
    OK(nnp_initialize());
    for (size_t round = 0; round < (getenv("NNPACK_TEST_EMULATED") ? 12u : 72u); round++) {
        flush_with_end = round % 2 == 0, pool = round % 3 == 0 ? threads : NULL;
        fully_connected(next_between(1, 24), 1 + round, next_between(1, 40));
        activations(next_between(1, 19), 1 + round);
        activations(2, 4100 + round);
        softmax_axis(next_between(1, 3), next_between(1, 40), 1 + round * (1 + round % 5));
        size_t width = next_between(1, 5), height = next_between(1, 5);
        struct nnp_pooling2d l = {2,
                                  next_between(1, 10),
                                  {width + round / 2, height + round % 7},
                                  {0, 0, 0, 0},
                                  {width, height},
                                  {1, 1},
                                  nnp_pooling_kind_max};
        l.stride.width = next_between(1, width), l.stride.height = next_between(1, height);
        l.input_padding.left = next_between(0, width - 1),
        l.input_padding.bottom = next_between(0, height - 1);
        pooling(l, true);
        l.kind = (enum nnp_pooling_kind)(round / 2 % 3), l.input_padding.top = next_between(0, 4),
        l.stride.width += round % 3;
        pooling(l, false);
    }
    pthreadpool_destroy(threads);
    return 0;
}
