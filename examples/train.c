/* Trains a small network from scratch, with this library alone, to tell four noisy shapes apart.
 *
 * 3x3 convolution with stride 2, PReLU, 3x3 depthwise convolution, PReLU, max pooling, fully connected,
 * softmax.
 */
#include <math.h>
#include <nnpack.h>
#include <stdio.h>
#include <stdlib.h>

enum { BATCH = 32, SIDE = 20, CHANNELS = 24, CLASSES = 4, STEPS = 1500, TEST_BATCHES = 32 };
enum { MAP_SIDE = SIDE / 2, MAP = CHANNELS * MAP_SIDE * MAP_SIDE, FEATURES = CHANNELS * 2 * 2 };

#define TRY(call) check(call, #call)
#define COMPUTE nnp_convolution_transform_strategy_compute

static void check(enum nnp_status status, const char* call) {
    if (status == nnp_status_success) return;
    fprintf(stderr, "%s: %s\n", call, nnp_status_string(status));
    exit(1);
}

/* Uniform in [0, 1). */
static float next_random(uint64_t* state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (float)(*state >> 40) / (1 << 24);
}

/* Values, their gradient, and for a parameter its momentum. */
struct tensor {
    size_t count;
    float *value, *grad, *velocity;
};

static struct tensor make_tensor(size_t count, float spread) {
    static uint64_t state = 7;
    float* memory = calloc(3 * count, sizeof(float));
    if (!memory) exit(1);
    for (size_t i = 0; i < count; i++) memory[i] = spread * (2 * next_random(&state) - 1);
    return (struct tensor){count, memory, memory + count, memory + 2 * count};
}

static const struct nnp_conv2d strided = {BATCH,        1,      CHANNELS, 1,     {SIDE, SIDE},
                                          {1, 1, 1, 1}, {3, 3}, {2, 2},   {1, 1}};
static const struct nnp_conv2d depthwise = {BATCH,        CHANNELS, CHANNELS, CHANNELS, {MAP_SIDE, MAP_SIDE},
                                            {1, 1, 1, 1}, {3, 3},   {1, 1},   {1, 1}};
static const struct nnp_pooling2d pooling = {BATCH,  CHANNELS, {MAP_SIDE, MAP_SIDE}, {0, 0, 0, 0},
                                             {5, 5}, {5, 5},   nnp_pooling_kind_max};
static const size_t map_shape[] = {BATCH, CHANNELS, MAP_SIDE * MAP_SIDE}, slope_shape[] = {1, CHANNELS, 1};

enum { KERNEL_1, BIAS_1, SLOPE_1, KERNEL_2, BIAS_2, SLOPE_2, WEIGHTS, PARAMETERS };
static struct tensor parameter[PARAMETERS], images, sum_1, map_1, sum_2, map_2, features, logits,
    probabilities;
static int labels[BATCH];

/* A ring, a square, an upright cross or a diagonal cross, of any size and place, under noise. */
static void draw_batch(uint64_t* state) {
    for (int n = 0; n < BATCH; n++) {
        float radius = 4 + 2 * next_random(state), cx = 7 + 5 * next_random(state),
              cy = 7 + 5 * next_random(state);
        labels[n] = (int)(CLASSES * next_random(state));
        for (int i = 0; i < SIDE * SIDE; i++) {
            float dx = fabsf(i % SIDE - cx), dy = fabsf(i / SIDE - cy), beyond = fmaxf(dx, dy) - radius;
            float distance[] = {fabsf(hypotf(dx, dy) - radius), fabsf(beyond), fmaxf(fminf(dx, dy), beyond),
                                fmaxf(fabsf(dx - dy), beyond)};
            images.value[n * SIDE * SIDE + i] =
                fmaxf(0, 1.5f - distance[labels[n]]) + next_random(state) - 0.5f;
        }
    }
}

static void convolve(const struct nnp_conv2d* layer, int kernel, struct tensor in, struct tensor sum,
                     struct tensor out) {
    TRY(nnp_conv2d_output(layer, COMPUTE, in.value, parameter[kernel].value, parameter[kernel + 1].value,
                          sum.value, NULL, NULL, nnp_activation_identity, NULL, NULL));
    TRY(nnp_prelu_output(nnp_datatype_f32, 3, map_shape, slope_shape, sum.value, parameter[kernel + 2].value,
                         out.value, NULL));
}

static void convolve_back(const struct nnp_conv2d* layer, int kernel, struct tensor in, struct tensor sum,
                          struct tensor out) {
    TRY(nnp_prelu_gradient(nnp_datatype_f32, 3, map_shape, slope_shape, out.grad, sum.value,
                           parameter[kernel + 2].value, sum.grad, parameter[kernel + 2].grad, NULL));
    TRY(nnp_conv2d_kernel_gradient(layer, in.value, sum.grad, parameter[kernel].grad,
                                   parameter[kernel + 1].grad, NULL, NULL, NULL));
    TRY(nnp_conv2d_input_gradient(layer, sum.grad, parameter[kernel].value, in.grad, NULL, NULL, NULL));
}

static void forward(void) {
    convolve(&strided, KERNEL_1, images, sum_1, map_1);
    convolve(&depthwise, KERNEL_2, map_1, sum_2, map_2);
    TRY(nnp_pooling2d_output(&pooling, map_2.value, features.value, NULL));
    TRY(nnp_fully_connected_output(BATCH, FEATURES, CLASSES, features.value, parameter[WEIGHTS].value,
                                   logits.value, NULL, NULL));
    TRY(nnp_softmax_output(BATCH, CLASSES, logits.value, probabilities.value, NULL));
}

/* Takes one step down the cross-entropy of the batch, and returns that. */
static float learn(float rate) {
    float loss = 0;
    for (int i = 0; i < BATCH * CLASSES; i++) {
        float p = fmaxf(probabilities.value[i], 1e-20f), is_label = labels[i / CLASSES] == i % CLASSES;
        loss -= is_label * logf(p) / BATCH;
        probabilities.grad[i] = -is_label / (p * BATCH);
    }
    TRY(nnp_softmax_input_gradient(BATCH, CLASSES, probabilities.grad, probabilities.value, logits.grad,
                                   NULL));
    TRY(nnp_fully_connected_kernel_gradient(BATCH, FEATURES, CLASSES, features.value, logits.grad,
                                            parameter[WEIGHTS].grad, NULL, NULL));
    TRY(nnp_fully_connected_input_gradient(BATCH, FEATURES, CLASSES, logits.grad, parameter[WEIGHTS].value,
                                           features.grad, NULL));
    TRY(nnp_pooling2d_input_gradient(&pooling, features.grad, map_2.value, map_2.grad, NULL));
    convolve_back(&depthwise, KERNEL_2, map_1, sum_2, map_2);
    convolve_back(&strided, KERNEL_1, images, sum_1, map_1);
    for (struct tensor* t = parameter; t < parameter + PARAMETERS; t++)
        for (size_t i = 0; i < t->count; i++)
            t->value[i] -= rate * (t->velocity[i] = 0.9f * t->velocity[i] + t->grad[i]);
    return loss;
}

static float held_out_accuracy(void) {
    uint64_t state = 2;
    int right = 0;
    for (int batch = 0; batch < TEST_BATCHES; batch++) {
        draw_batch(&state);
        forward();
        for (int n = 0; n < BATCH; n++) {
            const float* row = probabilities.value + n * CLASSES;
            int best = 0;
            for (int c = 1; c < CLASSES; c++) best = row[c] > row[best] ? c : best;
            right += best == labels[n];
        }
    }
    return (float)right / (TEST_BATCHES * BATCH);
}

int main(void) {
    uint64_t state = 1;
    float accuracy = 0;
    TRY(nnp_initialize());
    for (int kernel = KERNEL_1; kernel <= KERNEL_2; kernel += KERNEL_2) {
        parameter[kernel] = make_tensor(CHANNELS * 9, 0.5f);
        parameter[kernel + 1] = make_tensor(CHANNELS, 0);
        parameter[kernel + 2] = make_tensor(CHANNELS, 0.2f);
    }
    parameter[WEIGHTS] = make_tensor(CLASSES * FEATURES, 0.1f);
    images = make_tensor(BATCH * SIDE * SIDE, 0);
    sum_1 = make_tensor(BATCH * MAP, 0), map_1 = make_tensor(BATCH * MAP, 0);
    sum_2 = make_tensor(BATCH * MAP, 0), map_2 = make_tensor(BATCH * MAP, 0);
    features = make_tensor(BATCH * FEATURES, 0);
    logits = make_tensor(BATCH * CLASSES, 0), probabilities = make_tensor(BATCH * CLASSES, 0);

    for (int step = 0; step <= STEPS && accuracy < 0.99f; step++) {
        draw_batch(&state);
        forward();
        float loss = learn(0.02f);
        if (step % 25 == 0) {
            accuracy = held_out_accuracy();
            printf("step %4d  loss %.3f  held-out accuracy %5.1f%%\n", step, loss, 100 * accuracy);
        }
    }
    return accuracy > 0.95f ? 0 : 1;
}
