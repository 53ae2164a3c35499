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

static void* memory_for(const struct nnp_tensor* tensor) {
    return zeros(elements(tensor), tensor->datatype == nnp_datatype_s64 ? sizeof(int64_t) : sizeof(float));
}

int main(int argc, char** argv) {
    struct nnp_model* model;
    struct nnp_plan* plan;
    size_t input_count, output_count, side = argc > 2 ? strtoul(argv[2], NULL, 10) : 64;
    check(nnp_initialize());
    check(nnp_model_load(argc > 1 ? argv[1] : "examples/shapes.onnx", 0, &model, message));

    const struct nnp_tensor* declared = nnp_model_inputs(model, &input_count);
    struct nnp_tensor* shapes = zeros(input_count, sizeof *shapes);
    for (size_t i = 0; i < input_count; i++) {
        shapes[i] = declared[i];
        for (size_t axis = 0; axis < shapes[i].rank; axis++)
            if (shapes[i].shape[axis] == NNP_ANY_SIDE) shapes[i].shape[axis] = axis == 0 ? 1 : side;
    }
    check(nnp_plan_create(model, shapes, &plan, NULL, message));

    /* Floats are upright stripes, and all else is zero. */
    const struct nnp_tensor* results = nnp_plan_outputs(plan, &output_count);
    void **inputs = zeros(input_count, sizeof *inputs), **outputs = zeros(output_count, sizeof *outputs);
    for (size_t i = 0; i < input_count; i++) {
        float* floats = inputs[i] = memory_for(&shapes[i]);
        for (size_t at = 0; shapes[i].datatype == nnp_datatype_f32 && at < elements(&shapes[i]); at++)
            floats[at] = at / 2 % 2;
    }
    for (size_t i = 0; i < output_count; i++) outputs[i] = memory_for(&results[i]);
    check(nnp_plan_run(plan, (const void* const*)inputs, outputs, NULL));

    for (size_t i = 0; i < output_count; i++) {
        printf("%s has %zu elements", results[i].name, elements(&results[i]));
        for (size_t at = 0; results[i].datatype == nnp_datatype_f32 && at < elements(&results[i]) && at < 4; at++)
            printf("%s %.3f", at ? "," : ":", ((float*)outputs[i])[at]);
        puts("");
        free(outputs[i]);
    }
    for (size_t i = 0; i < input_count; i++) free(inputs[i]);
    free(inputs), free(outputs), free(shapes);
    nnp_plan_destroy(plan);
    nnp_model_destroy(model);
    return 0;
}
