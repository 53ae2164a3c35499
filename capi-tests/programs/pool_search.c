/* Usage: pool_search THREADS [LIBRARY...]
 * Loads the libraries with RTLD_LOCAL, makes a pool of three with the first, and expects THREADS to work.
 * With -DLINKED the pool comes from the linker. With neither, the handle is one that nobody made.
 */
#include "thread_count.h"
#include <dlfcn.h>

int main(int argc, char** argv) {
    const size_t count = 1 << 18, threads = (size_t)atoi(argv[1]);
    const float* input = operand_array(count);
    float* output = result_array(count);
    void* first = NULL;
    OK(nnp_initialize());
    OK_ON_THREADS(1, input, count, nnp_relu_output(1, count, input, output, 0, NULL));
    for (int index = argc - 1; index >= 2; index--)
        CHECK((first = dlopen(argv[index], RTLD_NOW | RTLD_LOCAL)) != NULL);
#ifdef LINKED
    pthreadpool_t pool = pthreadpool_create(3);
#else
    pthreadpool_t (*create)(size_t) = NULL;
    if (first) *(void**)&create = dlsym(first, "pthreadpool_create");
    pthreadpool_t pool = create ? create(3) : (pthreadpool_t)&first;
#endif
    for (int round = 0; round < 2; round++) {
        OK_ON_THREADS(threads, input, count, nnp_relu_output(1, count, input, output, 1, pool));
        CHECK(memcmp(output, input, count * sizeof(float)) == 0);
        /* The second round only works if the library has pinned the pool's code. */
        if (round == 0 && first && threads > 1) CHECK(dlclose(first) == 0);
    }
    _exit(0);
}
