//! One file for each family of systems. Each says where the caller's pool is, and how large the level-2 cache is.

#[cfg(any(elf, target_vendor = "apple"))]
mod loader;
#[cfg(target_os = "linux")]
pub mod placement;
#[cfg_attr(elf, path = "elf.rs")]
#[cfg_attr(target_vendor = "apple", path = "apple.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(not(any(elf, target_vendor = "apple", windows)), path = "webassembly.rs")]
mod system;
/// cbindgen:ignore
#[cfg(all(test, target_family = "wasm"))]
pub mod test_runner;

pub use system::{find_pool, reported_l2_bytes};
