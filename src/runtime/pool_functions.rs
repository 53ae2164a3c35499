//! What this library needs of a pthreadpool library.

use std::ffi::c_void;

/// The addresses of one pool library's functions. Either of the last two may be null.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct PoolFunctions {
    pub get_threads_count: *mut c_void,
    pub parallelize_1d: *mut c_void,
    pub compute_1d: *mut c_void,
}
