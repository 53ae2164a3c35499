//! What every layer's entry point shares: the check for initialisation, the pool, the profile and the log.

use super::status::{Refusal, nnp_status};
use super::types::{PoolHandle, nnp_profile};
use crate::runtime::{Context, FloatMode, ForeignPool, Phase, PhaseClock, log, now, settings};
use std::fmt::{Arguments, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

pub(super) static INITIALIZED: AtomicBool = AtomicBool::new(false);

/// The middle of a call's line in the verbose log.
pub(super) struct Notes(Option<String>);

impl Notes {
    pub fn add(&mut self, note: Arguments) {
        if let Some(line) = &mut self.0 {
            let _ = write!(line, " {note}");
        }
    }
}

/// Runs the body of the entry point `name`. Planning and timing compute in floating point too, so the whole
/// call is kept from the host's traps.
///
/// # Safety
/// `pool` is NULL or a live pool, and `profile` is NULL or writable.
pub(super) unsafe fn enter(
    name: &str,
    pool: PoolHandle,
    profile: *mut nnp_profile,
    body: impl FnOnce(&Context, &mut Notes) -> Result<(), Refusal>,
) -> nnp_status {
    let mut body = Some(body);
    let mut status = nnp_status::nnp_status_internal_error;
    // The log and the profile's report lie outside the body's own guard against panics.
    let _ = catch_unwind(AssertUnwindSafe(|| {
        FloatMode::STANDARD.run(&mut || {
            if let Some(body) = body.take() {
                // SAFETY: the caller's promise is the same.
                status = unsafe { run_and_report(name, pool, profile, body) };
            }
        });
    }));
    status
}

/// # Safety
/// As for [`enter`].
unsafe fn run_and_report(
    name: &str,
    pool: PoolHandle,
    profile: *mut nnp_profile,
    body: impl FnOnce(&Context, &mut Notes) -> Result<(), Refusal>,
) -> nnp_status {
    let settings = settings();
    let clock = PhaseClock::default();
    let mut threads = 1;
    let start = (settings.verbose || !profile.is_null()).then(now).flatten();
    let mut notes = Notes(settings.verbose.then(String::new));
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        if !INITIALIZED.load(Ordering::Relaxed) {
            return Err(Refusal::Abi(
                nnp_status::nnp_status_uninitialized,
                "nnp_initialize has not been called",
            ));
        }
        // SAFETY: the caller vouches for the pool.
        let pool = unsafe { ForeignPool::new(pool.0) };
        let mut context = pool.as_ref().map_or_else(Context::default, |pool| Context::with_pool(pool));
        (context.clock, threads) = ((!profile.is_null()).then_some(&clock), context.threads);
        body(&context, &mut notes)
    }))
    .unwrap_or(Err(Refusal::Abi(nnp_status::nnp_status_internal_error, "a check inside the library failed")));
    let total = start.map_or(0.0, |start| start.elapsed().as_secs_f64());
    if !profile.is_null() {
        let [input_transform, kernel_transform, output_transform, block_multiplication] =
            [Phase::Input, Phase::Kernel, Phase::Output, Phase::Multiply].map(|phase| clock.seconds(phase));
        let times =
            nnp_profile { total, input_transform, kernel_transform, output_transform, block_multiplication };
        // SAFETY: the caller vouches for the profile.
        unsafe { profile.write_unaligned(times) };
    }
    match (notes.0, &outcome) {
        (None, _) => {}
        (Some(notes), Ok(())) => {
            let isa = settings.isa_name.to_string_lossy();
            log(format_args!("{name}{notes} isa={isa} threads={threads} time={:.1}us", total * 1e6));
        }
        (Some(notes), Err(refusal)) => log(format_args!("{name}{notes} refused: {refusal}")),
    }
    outcome.map_or_else(|refusal| refusal.status(), |()| nnp_status::nnp_status_success)
}

#[test]
#[cfg(panic = "unwind")]
fn a_panic_is_an_internal_error() {
    INITIALIZED.store(true, Ordering::Relaxed);
    let no_pool = PoolHandle(std::ptr::null_mut());
    // SAFETY: there is neither a pool nor a profile.
    let status = unsafe { enter("test", no_pool, std::ptr::null_mut(), |_, _| panic!("planted")) };
    assert_eq!(status as i32, 55);
}
