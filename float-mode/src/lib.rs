//! Runs a task in a chosen floating-point mode, and gives the thread its own mode back.
//!
//! Rust does not define changing the mode from Rust code, so one `asm!` block sets it, calls the task and
//! restores it. The block never moves the stack pointer, so the unwind information around it stays true.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// What becomes of the numbers that are too small for a full mantissa.
#[derive(Clone, Copy, PartialEq)]
pub enum Subnormals {
    /// Read and written as zero, where the CPU can, so that they cost no time.
    Flush,
    /// As the mode has them already.
    Keep,
}

/// The bits of the CPU's floating-point control register.
#[derive(Clone, Copy)]
pub struct FloatMode(u32);

impl FloatMode {
    /// Rounds to nearest and traps nothing, whatever the host has set.
    pub const STANDARD: Self = Self(cpu::STANDARD);

    /// The calling thread's.
    pub fn current() -> Self {
        Self(cpu::current())
    }

    /// The same, but for its subnormals.
    #[inline]
    pub fn with(self, subnormals: Subnormals) -> Self {
        Self(if subnormals == Subnormals::Flush { self.0 | cpu::FLUSH } else { self.0 })
    }

    /// Calls `task` in this mode.
    #[inline]
    pub fn run(self, task: &mut dyn FnMut()) {
        let mut call = Call { task, outcome: Ok(()) };
        cpu::call_in_mode(self.0, &mut call);
        if let Err(panic) = call.outcome {
            resume_unwind(panic);
        }
    }
}

struct Call<'a> {
    task: &'a mut dyn FnMut(),
    outcome: std::thread::Result<()>,
}

impl Call<'_> {
    /// A panic may not unwind through `asm!`, so it is carried across.
    fn make(&mut self) {
        self.outcome = catch_unwind(AssertUnwindSafe(&mut self.task));
    }
}

#[cfg(target_arch = "x86_64")]
mod cpu {
    use super::Call;
    use std::arch::asm;

    pub const STANDARD: u32 = 0x1F80;
    pub const FLUSH: u32 = 0x8040;

    pub fn current() -> u32 {
        let mut mode = 0;
        // SAFETY: it only writes `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags)) };
        mode
    }

    pub fn call_in_mode(mode: u32, call: &mut Call) {
        /// System V's convention on Windows too, because Windows' own needs room on the caller's stack.
        extern "sysv64" fn trampoline(call: &mut Call) {
            call.make();
        }
        let mut modes = [mode, 0];
        // SAFETY: the block restores MXCSR, and declares all that the call clobbers.
        unsafe {
            asm!(
                "stmxcsr [r12 + 4]",
                "ldmxcsr [r12]",
                "call {trampoline}",
                "ldmxcsr [r12 + 4]",
                trampoline = sym trampoline,
                in("r12") &raw mut modes,
                in("rdi") &raw mut *call,
                clobber_abi("sysv64"),
            );
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod cpu {
    use super::Call;
    use std::arch::asm;

    pub const STANDARD: u32 = 0;
    /// FZ, and FZ16 for halves, which a CPU without their arithmetic ignores.
    pub const FLUSH: u32 = 1 << 24 | 1 << 19;

    pub fn current() -> u32 {
        let mode: u64;
        // SAFETY: it only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nomem, nostack, preserves_flags)) };
        mode as u32
    }

    pub fn call_in_mode(mode: u32, call: &mut Call) {
        extern "C" fn trampoline(call: &mut Call) {
            call.make();
        }
        // SAFETY: the block restores FPCR from a callee-saved register, and declares all that the call clobbers.
        unsafe {
            asm!(
                "mrs x20, fpcr",
                "msr fpcr, x1",
                "bl {trampoline}",
                "msr fpcr, x20",
                trampoline = sym trampoline,
                in("x0") &raw mut *call,
                in("x1") u64::from(mode),
                out("x20") _,
                clobber_abi("C"),
            );
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod cpu {
    pub const STANDARD: u32 = 0;
    pub const FLUSH: u32 = 0;

    pub fn current() -> u32 {
        STANDARD
    }

    pub fn call_in_mode(_mode: u32, call: &mut super::Call) {
        call.make();
    }
}
