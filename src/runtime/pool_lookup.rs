//! Finds the pthreadpool library that the host program uses.
//!
//! A handle only makes sense to the implementation that created it, so this library links to none.

use super::pool_functions::PoolFunctions;
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

pub fn find() -> Result<PoolFunctions, &'static str> {
    if let Some(functions) = weak_references().and_then(from_one_object) {
        return Ok(functions);
    }
    let mut found = None;
    for name in loaded_objects() {
        let Some(functions) = Object::open(&name).and_then(|object| object.pool_functions()) else {
            continue;
        };
        // An object also answers for its dependencies, so one definition may be seen many times.
        if *found.get_or_insert(functions) != functions {
            return Err("several pthreadpool libraries are loaded");
        }
    }
    let functions = found.ok_or("no pthreadpool library is loaded")?;
    // SAFETY: the name belongs to an object that is loaded.
    let name =
        unsafe { owner(functions.get_threads_count).dli_fname.as_ref().map(|name| CStr::from_ptr(name)) };
    // Never closed, so the functions stay valid after the host's `dlclose`.
    std::mem::forget(name.and_then(Object::open));
    Ok(functions)
}

/// Drops the functions that another object defines than the one with `get_threads_count`.
fn from_one_object(functions: PoolFunctions) -> Option<PoolFunctions> {
    let home = owner(functions.get_threads_count).dli_fbase;
    let [parallelize_1d, compute_1d] = [functions.parallelize_1d, functions.compute_1d]
        .map(|function| if owner(function).dli_fbase == home { function } else { null_mut() });
    let usable =
        !(functions.get_threads_count.is_null() || (parallelize_1d.is_null() && compute_1d.is_null()));
    usable.then_some(PoolFunctions { parallelize_1d, compute_1d, ..functions })
}

/// All null for an address in no object, and in a fully static program.
fn owner(address: *mut c_void) -> libc::Dl_info {
    // SAFETY: `Dl_info` is plain pointers, and `dladdr` accepts any address.
    unsafe {
        let mut info = std::mem::zeroed();
        libc::dladdr(address, &mut info);
        info
    }
}

struct Object(*mut c_void);

impl Object {
    /// Takes a reference to an object that is already loaded. The empty name is the program.
    fn open(name: &CStr) -> Option<Self> {
        let name = if name.is_empty() { std::ptr::null() } else { name.as_ptr() };
        // SAFETY: with `RTLD_NOLOAD` no code is loaded or run.
        let handle = unsafe { libc::dlopen(name, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        (!handle.is_null()).then(|| Self(handle))
    }

    fn pool_functions(&self) -> Option<PoolFunctions> {
        // SAFETY: the handle is open.
        let symbol = |name: &CStr| unsafe { libc::dlsym(self.0, name.as_ptr()) };
        from_one_object(PoolFunctions {
            get_threads_count: symbol(c"pthreadpool_get_threads_count"),
            parallelize_1d: symbol(c"pthreadpool_parallelize_1d"),
            compute_1d: symbol(c"pthreadpool_compute_1d"),
        })
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: this returns the reference that `open` took.
        unsafe { libc::dlclose(self.0) };
    }
}

// Stable Rust cannot declare a weak symbol, so the assembler builds a `PoolFunctions` of them.
#[cfg(all(elf, any(target_arch = "x86_64", target_arch = "aarch64")))]
std::arch::global_asm!(
    ".weak pthreadpool_get_threads_count, pthreadpool_parallelize_1d, pthreadpool_compute_1d",
    ".pushsection .data.rel.ro.nnpack_weak_pool, \"aw\"",
    ".balign 8",
    ".globl nnpack_weak_pool",
    ".hidden nnpack_weak_pool",
    "nnpack_weak_pool: .quad pthreadpool_get_threads_count, pthreadpool_parallelize_1d, pthreadpool_compute_1d",
    ".popsection",
);

/// What the linker or the loader supplied. This alone finds a pool that is linked statically.
#[cfg(all(elf, any(target_arch = "x86_64", target_arch = "aarch64")))]
fn weak_references() -> Option<PoolFunctions> {
    unsafe extern "C" {
        static nnpack_weak_pool: PoolFunctions;
    }
    // SAFETY: the table is constant once the library is loaded.
    Some(unsafe { nnpack_weak_pool })
}

#[cfg(not(all(elf, any(target_arch = "x86_64", target_arch = "aarch64"))))]
fn weak_references() -> Option<PoolFunctions> {
    None
}

/// The names are collected first, because `dlopen` inside the callback could deadlock the loader.
#[cfg(elf)]
fn loaded_objects() -> Vec<CString> {
    unsafe extern "C" fn collect(
        info: *mut libc::dl_phdr_info,
        _size: usize,
        names: *mut c_void,
    ) -> libc::c_int {
        // SAFETY: the loader passes a valid record, and `names` is the vector below.
        unsafe {
            if !(*info).dlpi_name.is_null() {
                (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into());
            }
        }
        0
    }
    let mut names = Vec::new();
    // SAFETY: the callback matches its argument.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut names).cast()) };
    names
}

/// The program's handle reaches every library that is loaded globally.
#[cfg(not(elf))]
fn loaded_objects() -> Vec<CString> {
    vec![CString::default()]
}
