/* Usage: unload LIBRARY. Loads, uses and unloads it in a loop, without the heap growing. */
#include "check.h"
#include <dlfcn.h>
#include <malloc.h>

static size_t heap_in_use(void) { return mallinfo2().uordblks + mallinfo2().hblkhd; }

int main(int argc, char** argv) {
    const struct nnp_conv2d layer = {1, 32, 32, 1, {20, 20}, {1, 1, 1, 1}, {3, 3}, {1, 1}, {1, 1}};
    const float* values = operand_array(32 * 400);
    float* result = result_array(32 * 400);
    size_t settled = 0;
    CHECK(argc == 2);
    for (int round = 0; round < 200; round++) {
        void* library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
        __typeof__(nnp_initialize)* initialize;
        __typeof__(nnp_conv2d_input_gradient)* gradient;
        CHECK(library != NULL);
        *(void**)&initialize = dlsym(library, "nnp_initialize");
        *(void**)&gradient = dlsym(library, "nnp_conv2d_input_gradient");
        OK(initialize());
        OK(gradient(&layer, values, values, result, NULL, NULL, NULL));
        CHECK(dlclose(library) == 0 && dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) == NULL);
        if (round == 20) settled = heap_in_use();
    }
    CHECK(heap_in_use() <= settled + 1024);
    return 0;
}
