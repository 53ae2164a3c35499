/* The little of POSIX that the test programs use, on top of Windows. */
#ifndef STAND_IN_MMAN_H
#define STAND_IN_MMAN_H

#define WIN32_LEAN_AND_MEAN
#include <signal.h>
#include <windows.h>

enum { PROT_NONE, PROT_READ, PROT_WRITE, MAP_PRIVATE = 0, MAP_ANONYMOUS = 0 };
#define MAP_FAILED NULL
#define sysconf(page_size) 4096

static inline DWORD page_flags(int protection) {
    return protection & PROT_WRITE ? PAGE_READWRITE : protection ? PAGE_READONLY : PAGE_NOACCESS;
}

static inline int mprotect(void* start, size_t bytes, int protection) {
    DWORD old;
    return bytes > 0 && !VirtualProtect(start, bytes, page_flags(protection), &old);
}

#define mmap(hint, bytes, protection, flags, file, offset) \
    VirtualAlloc(hint, bytes, MEM_RESERVE | MEM_COMMIT, page_flags(protection))
#define munmap(start, bytes) VirtualFree(start, 0, MEM_RELEASE)

static void (*fault_handler)(int);

static inline LONG WINAPI on_exception(EXCEPTION_POINTERS* exception) {
    if (!fault_handler || exception->ExceptionRecord->ExceptionCode != EXCEPTION_ACCESS_VIOLATION)
        return EXCEPTION_CONTINUE_SEARCH;
    fault_handler(SIGSEGV);
    return EXCEPTION_CONTINUE_EXECUTION;
}

#define signal(segv, handler) (fault_handler = (handler), AddVectoredExceptionHandler(1, on_exception))

#endif
