//! macOS and iOS.

use super::loader;
use crate::runtime::pool_functions::PoolFunctions;
use std::ffi::{CStr, CString, c_char};

unsafe extern "C" {
    safe fn _dyld_image_count() -> u32;
    /// Null past the last image.
    safe fn _dyld_get_image_name(index: u32) -> *const c_char;
}

pub fn find_pool() -> Result<PoolFunctions, &'static str> {
    // SAFETY: the handle stands for the program and for all that it has loaded globally.
    let global = PoolFunctions::by_name(|name| unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) });
    loader::find_pool(global, loaded_objects)
}

fn loaded_objects() -> Vec<CString> {
    let names =
        (0.._dyld_image_count()).map(|index| _dyld_get_image_name(index)).filter(|name| !name.is_null());
    // SAFETY: the loader's names end in a zero.
    names.map(|name| unsafe { CStr::from_ptr(name) }.into()).collect()
}

pub fn reported_l2_bytes() -> isize {
    let mut bytes = 0i64;
    let mut len = size_of_val(&bytes);
    // SAFETY: it writes at most `len` bytes, and none if it fails.
    unsafe {
        libc::sysctlbyname(
            c"hw.l2cachesize".as_ptr(),
            (&raw mut bytes).cast(),
            &mut len,
            std::ptr::null_mut(),
            0,
        )
    };
    bytes as isize
}
