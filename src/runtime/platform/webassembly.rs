//! WebAssembly, which has no loader, and tells nothing of the CPU.

use crate::runtime::pool_functions::PoolFunctions;

pub fn find_pool() -> Result<PoolFunctions, &'static str> {
    Err("this platform cannot look up a pthreadpool library")
}

pub fn reported_l2_bytes() -> isize {
    0
}
