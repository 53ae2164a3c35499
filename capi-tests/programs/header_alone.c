/* The header is all that a client needs for these types, with or without a pthreadpool.h. */
#include <nnpack.h>

bool has_pool(pthreadpool_t pool, size_t count, uint32_t flags) { return pool != NULL && count > flags; }
