//! Linux, Android and the BSDs.

use super::loader;
use crate::runtime::pool_functions::PoolFunctions;
use std::ffi::{CStr, CString, c_void};

pub fn find_pool() -> Result<PoolFunctions, &'static str> {
    loader::find_pool(weak_references(), loaded_objects)
}

/// What the linker or the loader supplied. This alone finds a pool that is linked statically.
#[cfg(all(
    feature = "capi",
    any(target_arch = "x86_64", target_arch = "x86", target_arch = "aarch64", target_arch = "arm")
))]
fn weak_references() -> PoolFunctions {
    // Stable Rust cannot declare a weak symbol, so the assembler builds the table.
    mod table {
        std::arch::global_asm!(
            ".weak pthreadpool_get_threads_count, pthreadpool_parallelize_1d, pthreadpool_compute_1d",
            ".pushsection .data.rel.ro.nnpack_weak_pool, \"aw\"",
            ".balign 8",
            ".globl nnpack_weak_pool",
            ".hidden nnpack_weak_pool",
            "nnpack_weak_pool: .dc.a pthreadpool_get_threads_count, pthreadpool_parallelize_1d, pthreadpool_compute_1d",
            ".popsection",
        );
    }
    unsafe extern "C" {
        static nnpack_weak_pool: PoolFunctions;
    }
    // SAFETY: the table is constant once the library is loaded.
    unsafe { nnpack_weak_pool }
}

#[cfg(not(all(
    feature = "capi",
    any(target_arch = "x86_64", target_arch = "x86", target_arch = "aarch64", target_arch = "arm")
)))]
fn weak_references() -> PoolFunctions {
    PoolFunctions::by_name(|_| std::ptr::null_mut())
}

/// The names are collected first, because `dlopen` inside the callback could deadlock the loader.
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

#[cfg(any(target_os = "android", all(target_os = "linux", target_env = "gnu")))]
pub fn reported_l2_bytes() -> isize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_LEVEL2_CACHE_SIZE) as isize }
}

#[cfg(not(any(target_os = "android", all(target_os = "linux", target_env = "gnu"))))]
pub fn reported_l2_bytes() -> isize {
    0
}

#[used]
#[unsafe(link_section = ".fini_array")]
static RELEASE_ON_UNLOAD: extern "C" fn() = crate::runtime::release_cached_scratch;
