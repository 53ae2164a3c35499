/* The functions that take a struct nnp_conv: between guard pages, and each refusal. */
#include "check.h"

static pthreadpool_t pool;

static struct nnp_conv plain_layer(size_t rank) {
    struct nnp_conv l = {sizeof l, rank, 1, 2, 4, 1, {5, 5, 5}, {3, 3, 3}, {1, 1, 1}, {1, 1, 1}, {0}, {0}, {0},
                         0, nnp_function_identity, {0}};
    return l;
}

static size_t product(const size_t* sides, size_t rank) {
    return rank ? sides[rank - 1] * product(sides, rank - 1) : 1;
}

static size_t place(size_t outer, size_t channel, size_t channels, size_t at, size_t volume, bool is_last) {
    return is_last ? (outer * volume + at) * channels + channel : (outer * channels + channel) * volume + at;
}

/* The input that this tap joins to this output, if any. */
static bool source(const struct nnp_conv* l, const size_t* sides, size_t output, size_t tap, size_t* input) {
    size_t scale = 1;
    *input = 0;
    for (size_t a = l->rank; a-- > 0; output /= sides[a], tap /= l->kernel_size[a], scale *= l->input_size[a]) {
        long o = (long)(output % sides[a]), stride = (long)l->stride[a];
        long shift = (long)(tap % l->kernel_size[a] * l->dilation[a]) - (long)l->padding_before[a];
        bool transposed = l->flags & NNP_CONV_TRANSPOSED;
        long at = transposed ? (o - shift) / stride : o * stride + shift;
        if ((transposed && (o - shift) % stride) || at < 0 || at >= (long)l->input_size[a]) return false;
        *input += (size_t)at * scale;
    }
    return true;
}

#define WITH_WORKSPACE(function, ...)                                  \
    do {                                                               \
        size_t size;                                                   \
        OK(function(__VA_ARGS__, NULL, &size, pool));                  \
        OK(function(__VA_ARGS__, guarded(size), &size, pool));         \
    } while (0)

static void check_layer(struct nnp_conv l) {
    size_t sides[3];
    OK(nnp_conv_output_size(&l, sides));
    size_t pixels = product(sides, l.rank), area = product(l.input_size, l.rank), taps = product(l.kernel_size, l.rank);
    size_t ins = l.input_channels / l.groups, outs = l.output_channels / l.groups;
    size_t inputs = l.batch_size * l.input_channels * area, weights = l.output_channels * ins * taps;
    size_t outputs = l.batch_size * l.output_channels * pixels;
    bool last = l.flags & NNP_CONV_CHANNELS_LAST, kernel_last = l.flags & NNP_CONV_KERNEL_CHANNELS_LAST;
    const float *x = operand_array(inputs), *w = operand_array(weights), *bias = operand_array(l.output_channels);
    const float* dy = operand_array(outputs);
    double *y = zeros(outputs), *dx = zeros(inputs), *dw = zeros(weights), *db = zeros(l.output_channels);
    for (size_t index = 0; index < outputs; index++) {
        size_t pixel = index % pixels, o = index / pixels % l.output_channels, n = index / pixels / l.output_channels;
        size_t to = place(n, o, l.output_channels, pixel, pixels, last), at;
        for (size_t tap = 0; tap < taps; tap++) {
            if (!source(&l, sides, pixel, tap, &at)) continue;
            for (size_t i = o / outs * ins; i < (o / outs + 1) * ins; i++) {
                size_t from = place(n, i, l.input_channels, at, area, last);
                size_t k = l.flags & NNP_CONV_TRANSPOSED ? place(i, o % outs, outs, tap, taps, kernel_last)
                                                         : place(o, i % ins, ins, tap, taps, kernel_last);
                y[to] += (double)x[from] * w[k], dx[from] += (double)dy[to] * w[k], dw[k] += (double)x[from] * dy[to];
            }
        }
        db[o] += dy[to];
        y[to] = fmax(0, y[to] + bias[o] + dy[to]);
    }
    float *got = result_array(inputs), *got_bias = result_array(l.output_channels);
    WITH_WORKSPACE(nnp_conv_input_gradient, &l, dy, w, got);
    CHECK(is_close(got, dx, inputs, 3e-5));
    got = result_array(weights);
    WITH_WORKSPACE(nnp_conv_kernel_gradient, &l, x, dy, got, got_bias);
    CHECK(is_close(got, dw, weights, 3e-5) && is_close(got_bias, db, l.output_channels, 3e-5));
    l.function = nnp_function_relu, got = result_array(outputs);
    WITH_WORKSPACE(nnp_conv_output, &l, x, w, bias, dy, got);
    CHECK(is_close(got, y, outputs, 3e-5));

    struct nnp_prepared_conv* prepared;
    OK(nnp_prepared_conv_create(&l, w, bias, &prepared, pool));
    protect(w, weights * sizeof *w, PROT_NONE), protect(bias, l.output_channels * sizeof *bias, PROT_NONE);
    OK(nnp_deinitialize());
    for (size_t batch = 1; batch <= l.batch_size; batch++) {
        size_t count = outputs / l.batch_size * batch;
        got = result_array(count);
        OK(nnp_prepared_conv_output(prepared, batch, l.input_size, x, dy, got, pool));
        CHECK(is_close(got, y, count, 3e-5));
    }
    nnp_prepared_conv_destroy(prepared);
    release_arrays();
}

static struct nnp_conv random_layer(void) {
    struct nnp_conv l = plain_layer(next_between(1, 3));
    size_t most = next_between(0, 2) ? 20 : 1, taps = next_between(1, 4), stride = next_between(1, 2), sides[3];
    l.flags = (uint32_t)next_between(0, 15), l.batch_size = next_between(1, 2);
    l.groups = next_between(1, most == 1 ? 40 : 2);
    l.input_channels = l.groups * next_between(1, most), l.output_channels = l.groups * next_between(1, most);
    for (size_t a = 0; a < l.rank; a++) {
        l.input_size[a] = next_between(1, 60 / l.rank / l.rank), l.kernel_size[a] = taps, l.stride[a] = stride;
        l.dilation[a] = next_between(0, 3) ? 1 : 2;
        l.padding_before[a] = next_between(0, taps - 1), l.padding_after[a] = next_between(0, taps - 1);
        l.output_padding[a] = l.flags & NNP_CONV_TRANSPOSED ? next_between(0, 1) : 0;
    }
    return nnp_conv_output_size(&l, sides) == nnp_status_success ? l : random_layer();
}

static void refused(const struct nnp_conv* l, int status) {
    const float* values = operand_array(256);
    float* result = result_array(256);
    struct nnp_prepared_conv* prepared = (struct nnp_prepared_conv*)result;
    size_t sides[3] = {7, 7, 7};
    CHECK((int)nnp_conv_output_size(l, sides) == status && sides[0] == 7);
    CHECK((int)nnp_conv_output(l, values, values, NULL, NULL, result, NULL, NULL, NULL) == status);
    CHECK((int)nnp_conv_input_gradient(l, values, values, result, NULL, NULL, NULL) == status);
    CHECK((int)nnp_conv_kernel_gradient(l, values, values, result, NULL, NULL, NULL, NULL) == status);
    CHECK((int)nnp_prepared_conv_create(l, values, NULL, &prepared, NULL) == status);
    CHECK(prepared == (struct nnp_prepared_conv*)result && is_untouched(result, 256));
    release_arrays();
}

/* Each fault stays while the next is added, so that this also checks their order. */
static void check_refusals(void) {
    struct nnp_conv l = plain_layer(2);
    l.input_size[0] = (size_t)-1 / 2, refused(&l, 20);
    l.kernel_size[1] = 6, refused(&l, 13);
    l.flags = NNP_CONV_TRANSPOSED, l.padding_after[1] = 10, refused(&l, 12);
    l.function = nnp_function_relu, l.parameters[0] = INFINITY, refused(&l, 15);
    l.function = nnp_function_clamp, refused(&l, 15);
    l.function = (enum nnp_function)7, refused(&l, 14);
    l.flags = 0, l.output_padding[0] = 1, refused(&l, 18);
    l.output_padding[0] = 0, l.groups = 4, refused(&l, 18);
    l.groups = 0, refused(&l, 18);
    l.groups = 1, l.dilation[1] = 0, refused(&l, 18);
    l.stride[1] = 0, refused(&l, 13);
    l.stride[1] = 1, l.kernel_size[0] = 0, refused(&l, 13);
    l.input_size[1] = 0, refused(&l, 10);
    l.output_channels = 0, refused(&l, 5);
    l.input_channels = 0, refused(&l, 4);
    l.batch_size = 0, refused(&l, 2);
    l.flags = 32, refused(&l, 18);
    l.flags = NNP_CONV_REDUCED_PRECISION | NNP_CONV_PLAIN_SUMS, refused(&l, 18);
    l.flags = 0, l.rank = 4, refused(&l, 18);
    l.rank = 0, refused(&l, 18);
    refused(NULL, 18);
    size_t* short_struct = (size_t*)guarded(sizeof(size_t));
    *short_struct = sizeof(size_t), refused((struct nnp_conv*)short_struct, 18);

    const float* x = operand_array(256);
    float* y = result_array(256);
    size_t tiny = 4, too_small[] = {2, 2};
    struct nnp_prepared_conv* prepared;
    l = plain_layer(2), l.function = nnp_function_silu;
    CHECK(nnp_conv_input_gradient(&l, x, x, y, NULL, NULL, NULL) == nnp_status_unsupported_activation);
    CHECK(nnp_conv_kernel_gradient(&l, x, x, y, NULL, NULL, NULL, NULL) == nnp_status_unsupported_activation);
    CHECK(nnp_conv_output(&l, x, x, NULL, y, y, NULL, NULL, NULL) == nnp_status_invalid_argument);
    CHECK(nnp_conv_output(&l, x, x, NULL, NULL, y, y + 200, &tiny, NULL) == nnp_status_insufficient_buffer);
    CHECK(nnp_conv_output_size(&l, NULL) == nnp_status_invalid_argument);
    CHECK(nnp_prepared_conv_create(&l, x, NULL, NULL, NULL) == nnp_status_invalid_argument);
    OK(nnp_prepared_conv_create(&l, x, NULL, &prepared, NULL));
    CHECK(nnp_prepared_conv_output(NULL, 1, l.input_size, x, NULL, y, NULL) == nnp_status_invalid_argument);
    CHECK(nnp_prepared_conv_output(prepared, 1, NULL, x, NULL, y, NULL) == nnp_status_invalid_argument);
    CHECK(nnp_prepared_conv_output(prepared, 0, l.input_size, x, NULL, y, NULL) == nnp_status_invalid_batch_size);
    CHECK(nnp_prepared_conv_output(prepared, 1, too_small, x, NULL, y, NULL) == nnp_status_invalid_kernel_size);
    CHECK(nnp_function_output((enum nnp_function)7, NULL, 1, x, y, NULL) == 14 && is_untouched(y, 256));
    nnp_prepared_conv_destroy(prepared), nnp_prepared_conv_destroy(NULL);
    OK(nnp_function_output(nnp_function_gelu, NULL, 0, NULL, NULL, NULL));
    release_arrays();
}

static void check_function(size_t count) {
    const float* x = operand_array(count);
    float* y = result_array(count);
    OK(nnp_function_output(nnp_function_gelu, NULL, count, x, y, pool));
    OK(nnp_function_output(nnp_function_relu, NULL, count, y, y, pool));
    for (size_t i = 0; i < count; i++) CHECK(fabs(y[i] - fmax(0, x[i] * erfc(-x[i] / sqrt(2)) / 2)) <= 1e-6);
    release_arrays();
}

int main(void) {
    int major, minor, patch, rounds = getenv("NNPACK_TEST_EMULATED") ? 30 : 250;
    CHECK(sscanf(nnp_version(), "%d.%d.%d", &major, &minor, &patch) == 3);
    CHECK(NNPACK_VERSION == major * 10000 + minor * 100 + patch);
    refused(NULL, nnp_status_uninitialized);
    OK(nnp_initialize());
    check_refusals();
    pool = pthreadpool_create(3);
    for (int round = 0; round < rounds; round++) {
        flush_with_end = round % 2;
        check_layer(random_layer());
        check_function((size_t)round + 1);
    }
    pthreadpool_destroy(pool);
    return 0;
}
