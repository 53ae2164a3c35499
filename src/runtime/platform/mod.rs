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

/// Weights and activations stream through the TLB, and a large page also takes one fault where small ones take 512.
pub fn prefer_large_pages(_floats: &mut [f32]) {
    #[cfg(target_os = "linux")]
    {
        const PAGE_BYTES: usize = 2 << 20;
        let pages = _floats.get_mut(_floats.as_ptr().align_offset(PAGE_BYTES)..).unwrap_or_default();
        let bytes = size_of_val(pages) / PAGE_BYTES * PAGE_BYTES;
        if bytes > 0 {
            // SAFETY: the pages are ours, and this advice does not change what they hold.
            unsafe { libc::madvise(pages.as_mut_ptr().cast(), bytes, libc::MADV_HUGEPAGE) };
        }
    }
}
