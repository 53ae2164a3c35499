/* What Rust's MSVC target takes from Microsoft's static runtime, for a link with MinGW's. */
int _fltused;
void* type_info_vtable[1] __asm__("??_7type_info@@6B@");
__asm__(".globl __chkstk\n__chkstk: jmp ___chkstk_ms");
