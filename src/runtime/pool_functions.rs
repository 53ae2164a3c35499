//! What this library needs of a pthreadpool library.

use std::ffi::{CStr, c_void};

/// The addresses of one pool library's functions. Either of the last two may be null.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct PoolFunctions {
    pub get_threads_count: *mut c_void,
    pub parallelize_1d: *mut c_void,
    pub compute_1d: *mut c_void,
}

#[cfg_attr(target_family = "wasm", expect(dead_code, reason = "there is no loader to ask"))]
impl PoolFunctions {
    pub fn by_name(look_up: impl Fn(&CStr) -> *mut c_void) -> Self {
        Self {
            get_threads_count: look_up(c"pthreadpool_get_threads_count"),
            parallelize_1d: look_up(c"pthreadpool_parallelize_1d"),
            compute_1d: look_up(c"pthreadpool_compute_1d"),
        }
    }

    pub fn if_usable(self) -> Option<Self> {
        let can_run = !self.parallelize_1d.is_null() || !self.compute_1d.is_null();
        (can_run && !self.get_threads_count.is_null()).then_some(self)
    }

    /// The one library among those found. It may be seen many times, through objects that depend on it.
    pub fn sole(mut found: impl Iterator<Item = Self>) -> Result<Self, &'static str> {
        let first = found.next().ok_or("no pthreadpool library is loaded")?;
        if found.all(|other| other == first) {
            Ok(first)
        } else {
            Err("several pthreadpool libraries are loaded")
        }
    }
}
