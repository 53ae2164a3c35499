//! PyTorch's own threads, through its stable C interface.

use nnpack::{Context, ThreadPool};
use pyo3::prelude::*;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Mutex, OnceLock};

type Task = unsafe extern "C" fn(i64, i64, *mut c_void);
type ParallelFor = unsafe extern "C" fn(i64, i64, i64, Task, *mut c_void) -> i32;
type GetNumThreads = unsafe extern "C" fn(*mut u32) -> i32;

static FUNCTIONS: OnceLock<(ParallelFor, GetNumThreads)> = OnceLock::new();

/// Takes the addresses of `torch_parallel_for` and `torch_get_num_threads`.
#[pyfunction]
pub fn use_threads(parallel_for: usize, get_num_threads: usize) {
    // SAFETY: Python has looked up functions of these types, in a library that stays loaded.
    FUNCTIONS.get_or_init(|| unsafe {
        (
            std::mem::transmute::<usize, ParallelFor>(parallel_for),
            std::mem::transmute::<usize, GetNumThreads>(get_num_threads),
        )
    });
}

struct Torch;

impl ThreadPool for Torch {
    fn threads(&self) -> usize {
        let mut count = 1;
        if let Some((_, get_num_threads)) = FUNCTIONS.get() {
            // SAFETY: it stores one number.
            unsafe { get_num_threads(&mut count) };
        }
        count as usize
    }

    fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync)) {
        unsafe extern "C" fn task(begin: i64, end: i64, job: *mut c_void) {
            // SAFETY: `run` passes this type, and waits for all tasks.
            (begin..end)
                .for_each(|index| unsafe { (*job.cast::<&(dyn Fn(usize) + Sync)>())(index as usize) });
        }
        let Some((parallel_for, _)) = FUNCTIONS.get() else { return (0..count).for_each(job) };
        // A panic must not cross PyTorch's frames.
        let panic = OnceLock::new();
        let guarded = |index| {
            if let Err(payload) = catch_unwind(AssertUnwindSafe(|| job(index))) {
                panic.get_or_init(|| Mutex::new(payload));
            }
        };
        let mut guarded: &(dyn Fn(usize) + Sync) = &guarded;
        // SAFETY: the argument is what `task` expects, and outlives the call.
        unsafe { parallel_for(0, count as i64, 1, task, (&raw mut guarded).cast()) };
        if let Some(Ok(payload)) = panic.into_inner().map(Mutex::into_inner) {
            resume_unwind(payload);
        }
    }
}

pub fn context() -> Context<'static> {
    Context::with_pool(&Torch)
}
