/* Rust's runtime imports this function, and Wine 8 lacks it. */
#include <windows.h>

BOOLEAN WINAPI SystemFunction036(void* bytes, ULONG count);

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE* bytes, SIZE_T count) { return SystemFunction036(bytes, (ULONG)count); }
