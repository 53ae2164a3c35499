/* The stand-in pool holds nothing to free. */
void pthreadpool_destroy(void* pool) { (void)pool; }
