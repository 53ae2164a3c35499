/* The loader's functions by their POSIX names. */
#define dlopen(path, flags) ((void*)LoadLibraryA(path))
#define dlsym(library, name) ((void*)GetProcAddress((HMODULE)(library), name))
#define dlclose(library) (!FreeLibrary((HMODULE)(library)))
