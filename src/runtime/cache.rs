//! A lock for what can be made again, which a fork cannot leave held.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU32, Ordering};

/// No process has this number.
const FREE: u32 = 0;

/// The lock holds its process's number. So a child that finds it held knows that the holder is gone, and starts afresh.
#[derive(Default)]
pub struct Cache<T> {
    holder: AtomicU32,
    contents: UnsafeCell<T>,
}

// SAFETY: only the holder of the lock reaches the contents.
unsafe impl<T: Send> Sync for Cache<T> {}

impl<T> std::panic::RefUnwindSafe for Cache<T> {}

fn this_process() -> u32 {
    if cfg!(target_family = "wasm") { 1 } else { std::process::id() }
}

impl<T: Default> Cache<T> {
    /// Other threads spin meanwhile, so `work` must be quick.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let process = this_process();
        let previous = loop {
            match self.holder.swap(process, Ordering::Acquire) {
                holder if holder == process => std::thread::yield_now(),
                holder => break holder,
            }
        };
        let _unlock = super::Finally(|| self.holder.store(FREE, Ordering::Release));
        // SAFETY: this thread holds the lock. What a lost holder may have left half-changed is not read or dropped.
        work(unsafe {
            if previous != FREE {
                self.contents.get().write(T::default());
            }
            &mut *self.contents.get()
        })
    }
}

#[test]
fn a_lock_that_another_process_held_is_taken_over_empty() {
    let cache = Cache::<u8>::default();
    cache.with(|contents| *contents = 7);
    assert_eq!(cache.with(|contents| *contents), 7);
    cache.holder.store(this_process() + 1, Ordering::Relaxed);
    assert_eq!(cache.with(|contents| *contents), 0);
}
