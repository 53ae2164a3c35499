/* Usage: model shapes.onnx. The life of a model, its plans and its runners, and each way in which a call is refused. */
#include "check.h"

enum { BATCH = 2, HEIGHT = 37, WIDTH = 50, PIXELS = HEIGHT * WIDTH };

static char* message;

static void refused(enum nnp_status status, enum nnp_status wanted, const char* cause) {
    CHECK(status == wanted && strstr(message, cause) && !strchr(message, '\n'));
}

static void refuses_files(const char* path) {
    static const char pointer[] = "version https://git-lfs.github.com/spec/v1";
    struct nnp_model* model = NULL;
    char contents[4096], long_path[600] = {0};
    FILE* file = fopen(path, "rb");
    size_t size = fread(contents, 1, sizeof contents, file);
    CHECK(fclose(file) == 0 && size < sizeof contents);
    for (size_t len = 0; len < size; len++) {
        void* copy = memcpy(guarded(len ? len : 1), contents, len);
        enum nnp_status status = nnp_model_parse(copy, len, 0, &model, message);
        refused(status, nnp_status_invalid_model, len ? "cut-off download" : "empty");
        munmap(mappings[mapping_count - 1].start, mappings[mapping_count - 1].length), mapping_count--;
    }
    refused(nnp_model_parse(pointer, sizeof pointer, 0, &model, message), nnp_status_invalid_model, "Git LFS");
    refused(nnp_model_load("no\nsuch.onnx", 0, &model, message), nnp_status_unreadable_file, "no\\nsuch.onnx");
    refused(nnp_model_load(memset(long_path, 'x', 599), 0, &model, message), nnp_status_unreadable_file, "xxx");
    refused(nnp_model_load(NULL, 0, &model, message), nnp_status_invalid_argument, "NULL");
    refused(nnp_model_load(path, 0, NULL, message), nnp_status_invalid_argument, "NULL");
    refused(nnp_model_load(path, NNP_CONV_PLAIN_SUMS | NNP_CONV_REDUCED_PRECISION, &model, message),
            nnp_status_invalid_argument, "flag");
    CHECK(model == NULL);
}

static struct nnp_plan* planned(const char* path, uint32_t flags, pthreadpool_t pool) {
    struct nnp_model* model;
    struct nnp_plan* plan = NULL;
    size_t count;
    OK(nnp_model_load(path, flags, &model, message));
    struct nnp_tensor input = *nnp_model_inputs(model, &count);
    CHECK(count == 1 && !*message && !strcmp(input.name, "image") && input.datatype == nnp_datatype_f32);
    CHECK(input.rank == 4 && input.shape[1] == 1 && input.shape[2] == NNP_ANY_SIDE);
    CHECK(nnp_model_outputs(model, NULL)->shape[0] == NNP_ANY_SIDE);
    refused(nnp_plan_create(model, NULL, &plan, pool, message), nnp_status_invalid_argument, "free side");
    input.shape[0] = BATCH, input.shape[2] = input.shape[3] = 1 << 24;
    refused(nnp_plan_create(model, &input, &plan, pool, message), nnp_status_out_of_memory, "too large");
    input.shape[2] = HEIGHT, input.shape[3] = WIDTH, input.shape[1] = 3;
    refused(nnp_plan_create(model, &input, &plan, pool, message), nnp_status_invalid_argument, "image");
    input.shape[1] = 1, input.datatype = nnp_datatype_s64;
    refused(nnp_plan_create(model, &input, &plan, pool, message), nnp_status_invalid_argument, "type");
    CHECK(plan == NULL);
    input.datatype = nnp_datatype_f32;
    OK(nnp_plan_create(model, &input, &plan, pool, NULL));
    nnp_model_destroy(model);
    return plan;
}

static void runs(struct nnp_plan* plan, pthreadpool_t pool) {
    const struct nnp_tensor* output = nnp_plan_outputs(plan, NULL);
    CHECK(!strcmp(output->name, "scores") && output->rank == 2 && output->shape[0] == BATCH);
    float *images = result_array(BATCH * PIXELS), *alone = result_array(2 * BATCH), *shared = result_array(2 * BATCH);
    for (size_t i = 0; i < PIXELS; i++) images[i] = i % WIDTH / 2 % 2, images[PIXELS + i] = i / WIDTH / 2 % 2;
    protect(images, BATCH * PIXELS * sizeof(float), PROT_READ);
    const void *inputs[] = {images}, *missing[] = {NULL};
    void *first[] = {alone}, *second[] = {shared}, *overlapping[] = {images};
    CHECK(nnp_plan_run(plan, missing, first, pool) == nnp_status_invalid_argument && is_untouched(alone, 2 * BATCH));
    CHECK(nnp_plan_run(plan, inputs, overlapping, pool) == nnp_status_invalid_argument);
    OK(nnp_plan_run(plan, inputs, first, NULL));
    OK(nnp_plan_run(plan, inputs, second, pool));
    CHECK(alone[0] > 0.9f && alone[3] > 0.9f && !memcmp(alone, shared, 2 * BATCH * sizeof(float)));
    nnp_plan_destroy(plan);
}

static void runs_any_shape(const char* path, pthreadpool_t pool) {
    struct nnp_model* model;
    struct nnp_runner* runner = NULL;
    const char* const unknown[] = {"nothing"};
    size_t count = 1;
    OK(nnp_model_load(path, 0, &model, message));
    struct nnp_tensor input = *nnp_model_inputs(model, NULL);
    CHECK(!nnp_model_metadata(model, "nothing") && !nnp_model_side_name(model, "image", 1));
    CHECK(nnp_model_side_name(model, "image", 2) && !nnp_model_side_name(model, "image", 4));
    refused(nnp_runner_create(model, unknown, 1, &runner, message), nnp_status_invalid_argument, "nothing");
    CHECK(runner == NULL);
    OK(nnp_runner_create(model, NULL, 0, &runner, message));
    nnp_model_destroy(model);
    nnp_runner_outputs(runner, &count);
    CHECK(count == 0 && !nnp_runner_data(runner, 0));
    nnp_runner_cancel(runner);

    const size_t widths[] = {WIDTH, 9, 31, WIDTH};
    float first_scores[2];
    for (size_t turn = 0; turn < sizeof widths / sizeof *widths; turn++) {
        size_t width = widths[turn];
        float* image = result_array(HEIGHT * width);
        for (size_t i = 0; i < HEIGHT * width; i++) image[i] = i % width / 2 % 2;
        protect(image, HEIGHT * width * sizeof(float), PROT_READ);
        input.shape[0] = 1, input.shape[2] = HEIGHT, input.shape[3] = width;
        OK(nnp_runner_run(runner, &input, (const void*[]){image}, turn ? pool : NULL, message));
        const struct nnp_tensor* output = nnp_runner_outputs(runner, &count);
        const float* scores = nnp_runner_data(runner, 0);
        CHECK(count == 1 && !strcmp(output->name, "scores") && output->shape[1] == 2 && scores[0] > 0.9f);
        if (turn == 0) memcpy(first_scores, scores, sizeof first_scores);
        CHECK(width != WIDTH || !memcmp(first_scores, scores, sizeof first_scores));
    }
    refused(nnp_runner_run(runner, &input, NULL, pool, message), nnp_status_invalid_argument, "NULL");
    nnp_runner_outputs(runner, &count);
    CHECK(count == 0);
    nnp_runner_destroy(runner), nnp_runner_destroy(NULL);
}

int main(int argc, char** argv) {
    struct nnp_model* model;
    CHECK(argc == 2);
    message = guarded(NNP_MESSAGE_SIZE);
    refused(nnp_model_load(argv[1], 0, &model, message), nnp_status_uninitialized, "nnp_initialize");
    OK(nnp_initialize());
    pthreadpool_t pool = pthreadpool_create(3);
    refuses_files(argv[1]);
    runs(planned(argv[1], 0, pool), pool);
    runs_any_shape(argv[1], pool);
    flush_with_end = false;
    runs_any_shape(argv[1], pool);
    runs(planned(argv[1], NNP_CONV_REDUCED_PRECISION, NULL), pool);
    nnp_model_destroy(NULL), nnp_plan_destroy(NULL), pthreadpool_destroy(pool);
    return 0;
}
