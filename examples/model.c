/* Runs an ONNX model on made-up inputs. Usage: model [FILE [SIDE]]    A free batch is 1, and other free sides SIDE. */
#include <nnpack.h>
#include <stdio.h>
#include <stdlib.h>

static char message[NNP_MESSAGE_SIZE];

static void check(enum nnp_status status) {
    if (status != nnp_status_success) {
        fprintf(stderr, "%s: %s\n", nnp_status_string(status), message);
        exit(1);
    }
}

static size_t elements(const struct nnp_tensor* tensor) {
    size_t count = 1;
    for (size_t axis = 0; axis < tensor->rank; axis++) count *= tensor->shape[axis];
    return count;
}

static void* zeros(size_t count, size_t size) {
    void* memory = calloc(count + 1, size);
    check(memory ? nnp_status_success : nnp_status_out_of_memory);
    return memory;
}

/* Floats are upright stripes, and all else is zero. */
static void* made_up(const struct nnp_tensor* tensor) {
    float* floats = zeros(elements(tensor), sizeof(int64_t));
    for (size_t at = 0; tensor->datatype == nnp_datatype_f32 && at < elements(tensor); at++) floats[at] = at / 2 % 2;
    return floats;
}

int main(int argc, char** argv) {
    struct nnp_model* model;
    struct nnp_runner* runner;
    size_t input_count, output_count, side = argc > 2 ? strtoul(argv[2], NULL, 10) : 64;
    check(nnp_initialize());
    check(nnp_model_load(argc > 1 ? argv[1] : "examples/shapes.onnx", 0, &model, message));
    check(nnp_runner_create(model, NULL, 0, &runner, message));

    const struct nnp_tensor* declared = nnp_model_inputs(model, &input_count);
    struct nnp_tensor* inputs = zeros(input_count, sizeof *inputs);
    void** data = zeros(input_count, sizeof *data);
    for (size_t i = 0; i < input_count; i++) {
        inputs[i] = declared[i];
        for (size_t axis = 0; axis < inputs[i].rank; axis++)
            if (inputs[i].shape[axis] == NNP_ANY_SIDE) inputs[i].shape[axis] = axis == 0 ? 1 : side;
        data[i] = made_up(&inputs[i]);
    }
    /* The next run may have other shapes. */
    check(nnp_runner_run(runner, inputs, (const void* const*)data, NULL, message));

    const struct nnp_tensor* outputs = nnp_runner_outputs(runner, &output_count);
    for (size_t i = 0; i < output_count; i++) {
        const float* floats = nnp_runner_data(runner, i);
        printf("%s has %zu elements", outputs[i].name, elements(&outputs[i]));
        for (size_t at = 0; outputs[i].datatype == nnp_datatype_f32 && at < elements(&outputs[i]) && at < 4; at++)
            printf("%s %.3f", at ? "," : ":", floats[at]);
        puts("");
    }
    for (size_t i = 0; i < input_count; i++) free(data[i]);
    free(data), free(inputs);
    nnp_runner_destroy(runner);
    nnp_model_destroy(model);
    return 0;
}
