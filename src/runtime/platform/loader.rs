//! Finds the pthreadpool library that the host program uses, through a Unix loader.
//!
//! A handle only makes sense to the implementation that created it, so this library links to none.

use crate::runtime::pool_functions::PoolFunctions;
use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;

/// Takes what the program was `linked` to if that is a pool, and otherwise searches the `loaded` objects.
pub fn find_pool(
    linked: PoolFunctions,
    loaded: impl FnOnce() -> Vec<CString>,
) -> Result<PoolFunctions, &'static str> {
    if let Some(functions) = from_one_object(linked) {
        return Ok(functions);
    }
    let functions =
        PoolFunctions::sole(loaded().iter().filter_map(|name| Object::open(name)?.pool_functions()))?;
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
    PoolFunctions { parallelize_1d, compute_1d, ..functions }.if_usable()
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
        from_one_object(PoolFunctions::by_name(|name| unsafe { libc::dlsym(self.0, name.as_ptr()) }))
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: this returns the reference that `open` took.
        unsafe { libc::dlclose(self.0) };
    }
}
