//! Windows.

use crate::runtime::pool_functions::PoolFunctions;
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

type Module = *mut c_void;

#[link(name = "kernel32")]
unsafe extern "system" {
    safe fn GetCurrentProcess() -> *mut c_void;
    fn K32EnumProcessModules(process: *mut c_void, modules: *mut Module, bytes: u32, needed: *mut u32)
    -> i32;
    fn GetModuleHandleExW(flags: u32, name_or_address: *const c_void, module: *mut Module) -> i32;
    fn GetProcAddress(module: Module, name: *const c_char) -> *mut c_void;
}

const PIN: u32 = 1;
const FROM_ADDRESS: u32 = 4;
const MAX_MODULES: usize = 4096;

/// A pool that the program itself exports comes before those of its libraries.
pub fn find_pool() -> Result<PoolFunctions, &'static str> {
    let mut modules = vec![null_mut(); MAX_MODULES];
    let mut bytes = 0;
    // SAFETY: the list has room for as many bytes as it is said to.
    unsafe {
        K32EnumProcessModules(
            GetCurrentProcess(),
            modules.as_mut_ptr(),
            size_of_val(&modules[..]) as u32,
            &mut bytes,
        )
    };
    modules.truncate(bytes as usize / size_of::<Module>());
    let exports = |&module: &Module| {
        // SAFETY: the loader checks a handle against its own list.
        PoolFunctions::by_name(|name| unsafe { GetProcAddress(module, name.as_ptr()) }).if_usable()
    };
    let functions = match modules.first().and_then(exports) {
        Some(functions) => functions,
        None => PoolFunctions::sole(modules.iter().filter_map(exports))?,
    };
    // SAFETY: any address will do. The functions then stay valid after the host's `FreeLibrary`.
    unsafe { GetModuleHandleExW(PIN | FROM_ADDRESS, functions.get_threads_count, &mut null_mut()) };
    Ok(functions)
}

#[cfg(target_arch = "x86_64")]
pub fn reported_l2_bytes() -> isize {
    /// Both makers give the kibibytes in the upper half of ECX.
    const CACHE_LEAF: u32 = 0x8000_0006;
    (std::arch::x86_64::__cpuid(CACHE_LEAF).ecx >> 16 << 10) as isize
}

#[cfg(not(target_arch = "x86_64"))]
pub fn reported_l2_bytes() -> isize {
    0
}
