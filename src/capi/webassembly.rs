//! A host outside the module has no `malloc`, so it gets the memory for its tensors here.

use std::alloc::{Layout, alloc_zeroed, dealloc};

/// A cache line. The one before each block holds the block's size.
const HEADER: usize = 64;

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.checked_add(HEADER)?, HEADER).ok()
}

/// Returns that many zero bytes on a cache line, or null. The module's memory may grow, which detaches the
/// host's views of it.
#[unsafe(no_mangle)]
extern "C" fn nnp_allocate(bytes: usize) -> *mut u8 {
    // SAFETY: the layout has room for the header, and is aligned for it.
    unsafe {
        let start = layout(bytes).map_or(std::ptr::null_mut(), |layout| alloc_zeroed(layout));
        if start.is_null() {
            return start;
        }
        start.cast::<usize>().write(bytes);
        start.add(HEADER)
    }
}

/// # Safety
/// `block` is null, or came from [`nnp_allocate`] and has not been freed.
#[unsafe(no_mangle)]
unsafe extern "C" fn nnp_free(block: *mut u8) {
    let start = block.wrapping_sub(HEADER);
    // SAFETY: `nnp_allocate` wrote the size, and allocated with its layout.
    unsafe {
        if !block.is_null()
            && let Some(layout) = layout(start.cast::<usize>().read())
        {
            dealloc(start, layout);
        }
    }
}
