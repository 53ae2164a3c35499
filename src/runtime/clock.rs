//! Measures the phases of a call for `struct nnp_profile`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// `None` in WebAssembly without a system, where asking for the time would trap.
pub fn now() -> Option<Instant> {
    cfg!(not(target_os = "unknown")).then(Instant::now)
}

/// A phase is named for its tensor, or for that tensor's gradient.
#[derive(Clone, Copy)]
pub enum Phase {
    Input,
    Kernel,
    Output,
    Multiply,
}

/// Nanoseconds in each phase, averaged over the threads that took part.
#[derive(Default)]
pub struct PhaseClock([AtomicU64; 4]);

impl PhaseClock {
    pub(super) fn add(&self, phase: Phase, time: Duration, threads: usize) {
        self.0[phase as usize].fetch_add(time.as_nanos() as u64 / threads as u64, Relaxed);
    }

    pub fn seconds(&self, phase: Phase) -> f64 {
        self.0[phase as usize].load(Relaxed) as f64 * 1e-9
    }
}
