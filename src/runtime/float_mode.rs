//! Runs a task in a known floating-point mode, and gives the thread its own mode back.
//!
//! Rust does not define changing the mode from Rust code, so one `asm!` block sets it, calls the task and
//! restores it. Every thread then rounds alike and traps nothing, whatever the host has set.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

#[derive(Clone, Copy, PartialEq)]
pub enum Subnormals {
    /// Read and written as zero, where the CPU can, so that they cost no time.
    Flush,
    Keep,
}

pub fn with_float_mode(subnormals: Subnormals, task: &dyn Fn()) {
    let mut call = Call { task, outcome: Ok(()) };
    call_in_mode(subnormals == Subnormals::Flush, &mut call);
    if let Err(panic) = call.outcome {
        resume_unwind(panic);
    }
}

struct Call<'a> {
    task: &'a dyn Fn(),
    outcome: std::thread::Result<()>,
}

/// A panic may not unwind through `asm!`, so it is carried across.
extern "C" fn trampoline(call: &mut Call) {
    call.outcome = catch_unwind(AssertUnwindSafe(call.task));
}

#[cfg(target_arch = "x86_64")]
fn call_in_mode(flush: bool, call: &mut Call) {
    const DEFAULT: u32 = 0x1F80;
    const FLUSH_INPUTS_AND_RESULTS: u32 = 0x8040;
    let mut modes = [if flush { DEFAULT | FLUSH_INPUTS_AND_RESULTS } else { DEFAULT }, 0];
    // SAFETY: the block restores MXCSR, and declares all that a C call clobbers. The argument is in the
    // first register of both x86-64 conventions, above the 32 bytes of stack that Windows wants.
    unsafe {
        std::arch::asm!(
            "stmxcsr [r12 + 4]",
            "ldmxcsr [r12]",
            "sub rsp, 32",
            "call {trampoline}",
            "add rsp, 32",
            "ldmxcsr [r12 + 4]",
            trampoline = sym trampoline,
            in("r12") &raw mut modes,
            in("rdi") &raw mut *call,
            in("rcx") &raw mut *call,
            clobber_abi("C"),
        );
    }
}

#[cfg(target_arch = "aarch64")]
fn call_in_mode(flush: bool, call: &mut Call) {
    const FLUSH_TO_ZERO: u64 = 1 << 24;
    // SAFETY: the block restores FPCR from a callee-saved register, and declares all that a C call clobbers.
    unsafe {
        std::arch::asm!(
            "mrs x20, fpcr",
            "msr fpcr, x1",
            "bl {trampoline}",
            "msr fpcr, x20",
            trampoline = sym trampoline,
            in("x0") &raw mut *call,
            in("x1") if flush { FLUSH_TO_ZERO } else { 0 },
            out("x20") _,
            clobber_abi("C"),
        );
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn call_in_mode(_flush: bool, call: &mut Call) {
    trampoline(call);
}
