//! Scratch memory: the caller's workspace first, and a process-wide cache for whatever does not fit.
//!
//! The cache is a few atomic pointers. A thread-local would keep the library from unloading, and a lock
//! held during `fork` would hang the child.

use crate::Error;
use crate::simd::{Dst, LINE_BYTES, LINE_FLOATS};
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

/// The scratch memory of a call, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Need {
    /// Seen by all workers.
    pub shared: usize,
    /// Private to each worker.
    pub slot: usize,
    pub workers: usize,
}

impl Need {
    /// A slot of this many `T` for each worker.
    pub const fn slots<T>(count: usize, workers: usize) -> Self {
        Self { shared: 0, slot: count.saturating_mul(size_of::<T>()), workers }
    }

    /// The same, and this many `T` that all of them see.
    pub const fn sharing<T>(self, count: usize) -> Self {
        Self { shared: count.saturating_mul(size_of::<T>()), ..self }
    }

    /// Enough for either of two jobs.
    pub fn max(self, other: Need) -> Need {
        Need {
            shared: self.shared.max(other.shared),
            slot: self.slot.max(other.slot),
            workers: self.workers.max(other.workers),
        }
    }

    /// The floats in a workspace that holds all of it at any alignment. Never zero.
    pub fn workspace_len(self) -> usize {
        let slots = whole_lines(self.slot).saturating_mul(self.workers);
        slots.saturating_add(whole_lines(self.shared)).saturating_add(LINE_FLOATS)
    }
}

/// The floats in the cache lines that hold this many bytes.
fn whole_lines(bytes: usize) -> usize {
    bytes.div_ceil(LINE_BYTES) * LINE_FLOATS
}

pub struct Scratch<'a> {
    shared: Dst<'a>,
    slot: usize,
    pub(super) workers: usize,
    /// The slots in the caller's workspace, and the others.
    slots: [Dst<'a>; 2],
    lease: Option<Allocation>,
}

impl<'a> Scratch<'a> {
    pub fn new(need: Need, workspace: Option<&'a mut [f32]>) -> Result<Self, Error> {
        Self::within(need, Dst::new(workspace.unwrap_or_default()))
    }

    pub fn within(need: Need, workspace: Dst<'a>) -> Result<Self, Error> {
        let shared = whole_lines(need.shared);
        let slot = whole_lines(need.slot);
        let mut given = workspace.skip(workspace.misalignment());
        let given_shared = (given.len() >= shared).then(|| given.take(shared));
        let given_slots = given.len().checked_div(slot).unwrap_or(usize::MAX).min(need.workers);
        let missing = (slot.saturating_mul(need.workers - given_slots))
            .saturating_add(if given_shared.is_some() { 0 } else { shared });
        let lease = if missing == 0 { None } else { Some(Allocation::lease(missing)?) };
        let mut own = Dst::new(match &lease {
            // SAFETY: the block is ours until `drop`, and spans of it are only lent for as long as `self`.
            Some(block) => unsafe { std::slice::from_raw_parts_mut(block.floats(), missing) },
            None => &mut [],
        });
        let shared = given_shared.unwrap_or_else(|| own.take(shared));
        Ok(Self {
            shared,
            slot,
            workers: need.workers,
            slots: [given.part(0, given_slots * slot), own],
            lease,
        })
    }

    pub fn shared(&self) -> Dst<'_> {
        self.shared
    }

    pub(super) fn slot(&self, worker: usize) -> Dst<'_> {
        let [given, own] = self.slots;
        let offset = worker * self.slot;
        if offset < given.len() {
            given.part(offset, self.slot)
        } else {
            own.part(offset - given.len(), self.slot)
        }
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if let Some(block) = self.lease.take() {
            block.give_back();
        }
    }
}

static CACHE: [AtomicPtr<usize>; 16] = [const { AtomicPtr::new(null_mut()) }; 16];
static CACHED_FLOATS: AtomicUsize = AtomicUsize::new(0);
pub const MAX_CACHED_FLOATS: usize = (60 << 20) / size_of::<f32>();

/// An allocation whose first cache line holds the number of floats that follow.
struct Allocation(NonNull<usize>);

// SAFETY: a shared `Allocation` only gives out its address and its capacity, which never change.
unsafe impl Sync for Allocation {}

impl Allocation {
    fn layout(floats: usize) -> Option<Layout> {
        Layout::from_size_align(floats.checked_add(LINE_FLOATS)?.checked_mul(4)?, LINE_BYTES).ok()
    }

    fn lease(floats: usize) -> Result<Allocation, Error> {
        // A block that is too small is freed, so the cache grows towards the largest need.
        if let Some(block) =
            CACHE.iter().find_map(Allocation::take).filter(|block| block.capacity() >= floats)
        {
            return Ok(block);
        }
        let layout = Allocation::layout(floats).ok_or(Error::OutOfMemory)?;
        // SAFETY: the layout is at least a cache line long, and aligned for the capacity.
        unsafe {
            let start = NonNull::new(alloc_zeroed(layout)).ok_or(Error::OutOfMemory)?.cast();
            start.write(floats);
            Ok(Allocation(start))
        }
    }

    fn take(entry: &AtomicPtr<usize>) -> Option<Allocation> {
        let block = Allocation(NonNull::new(entry.swap(null_mut(), Ordering::Acquire))?);
        CACHED_FLOATS.fetch_sub(block.capacity(), Ordering::Relaxed);
        Some(block)
    }

    fn give_back(self) {
        let capacity = self.capacity();
        let store = |entry: &AtomicPtr<usize>| {
            entry.compare_exchange(null_mut(), self.0.as_ptr(), Ordering::Release, Ordering::Relaxed).is_ok()
        };
        let cached = CACHED_FLOATS.fetch_add(capacity, Ordering::Relaxed) + capacity;
        if cached <= MAX_CACHED_FLOATS && CACHE.iter().any(store) {
            std::mem::forget(self);
        } else {
            CACHED_FLOATS.fetch_sub(capacity, Ordering::Relaxed);
        }
    }

    fn capacity(&self) -> usize {
        // SAFETY: `lease` wrote it.
        unsafe { self.0.read() }
    }

    fn floats(&self) -> *mut f32 {
        self.0.as_ptr().cast::<f32>().wrapping_add(LINE_FLOATS)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(layout) = Allocation::layout(self.capacity()) {
            // SAFETY: `lease` allocated it with this layout.
            unsafe { dealloc(self.0.as_ptr().cast(), layout) }
        }
    }
}

/// Frees the blocks that no call is using.
pub extern "C" fn release_cached_scratch() {
    CACHE.iter().filter_map(Allocation::take).for_each(drop);
}

#[test]
fn slots_are_disjoint_wherever_they_come_from() {
    let need = Need::slots::<f32>(20, 3).sharing::<u16>(80);
    for len in 0..=need.workspace_len() {
        let mut workspace = vec![0.0; len];
        let scratch = Scratch::new(need, Some(&mut workspace)).unwrap();
        assert!(len < need.workspace_len() || scratch.lease.is_none());
        let parts = [scratch.shared(), scratch.slot(0), scratch.slot(1), scratch.slot(2)];
        parts.iter().enumerate().for_each(|(index, part)| part.fill(index as f32));
        for (index, part) in parts.iter().enumerate() {
            assert!(part.len() >= 20 && (0..part.len()).all(|at| part.get(at) == index as f32));
        }
    }
}
