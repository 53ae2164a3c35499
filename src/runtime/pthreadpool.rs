//! Runs jobs on a `pthreadpool_t`, through the functions of whichever library made it.

use super::pool_functions::PoolFunctions;
use super::{ThreadPool, log};
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

type Task = unsafe extern "C" fn(*mut c_void, usize);

impl PoolFunctions {
    /// Looks when a handle is first passed, because the pool's library may be loaded after this one.
    /// Threads that race here find the same answer, so none waits for another.
    fn get() -> Option<Self> {
        static FOUND: [AtomicPtr<c_void>; 3] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 3];
        static GAVE_UP: AtomicBool = AtomicBool::new(false);
        let [get_threads_count, parallelize_1d, compute_1d] =
            FOUND.each_ref().map(|f| f.load(Ordering::Acquire));
        if !get_threads_count.is_null() {
            return Some(Self { get_threads_count, parallelize_1d, compute_1d });
        }
        if GAVE_UP.load(Ordering::Relaxed) {
            return None;
        }
        let found = super::platform::find_pool();
        match found {
            Ok(functions) => {
                FOUND[2].store(functions.compute_1d, Ordering::Release);
                FOUND[1].store(functions.parallelize_1d, Ordering::Release);
                FOUND[0].store(functions.get_threads_count, Ordering::Release);
            }
            Err(reason) if !GAVE_UP.swap(true, Ordering::Relaxed) => {
                log(format_args!("got a thread pool, but {reason}; working on the calling thread"));
            }
            Err(_) => {}
        }
        found.ok()
    }
}

pub struct ForeignPool {
    handle: *mut c_void,
    functions: PoolFunctions,
}

// SAFETY: a pthreadpool serialises the threads that use it.
unsafe impl Sync for ForeignPool {}

impl ForeignPool {
    /// `None` for a null handle, or when the pool's functions cannot be found.
    ///
    /// # Safety
    /// `handle` is null, or a pool of the process's pthreadpool library that outlives the result.
    pub unsafe fn new(handle: *mut c_void) -> Option<Self> {
        if handle.is_null() { None } else { Some(Self { handle, functions: PoolFunctions::get()? }) }
    }
}

struct Job<'a> {
    job: &'a (dyn Fn(usize) + Sync),
    panic: Mutex<Option<Box<dyn std::any::Any + Send>>>,
}

unsafe extern "C" fn run_job(job: *mut c_void, index: usize) {
    // SAFETY: `run` passes a `Job` that lives until the pool has finished.
    let job = unsafe { &*job.cast::<Job>() };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (job.job)(index)))
        && let Ok(mut slot) = job.panic.lock()
    {
        *slot = Some(panic);
    }
}

impl ThreadPool for ForeignPool {
    fn threads(&self) -> usize {
        type Count = unsafe extern "C" fn(*mut c_void) -> usize;
        // SAFETY: this is the function's signature, and the handle is its library's.
        unsafe { std::mem::transmute::<*mut c_void, Count>(self.functions.get_threads_count)(self.handle) }
    }

    fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync)) {
        type Parallelize = unsafe extern "C" fn(*mut c_void, Task, *mut c_void, usize, u32);
        type Compute = unsafe extern "C" fn(*mut c_void, Task, *mut c_void, usize);
        #[cfg(target_os = "linux")]
        let placement =
            super::settings().moves_workers.then(|| super::platform::placement::Placement::new(count));
        #[cfg(target_os = "linux")]
        let job = &|index| match &placement {
            Some(placement) => placement.run(|| job(index)),
            None => job(index),
        };
        let job = Job { job, panic: Mutex::new(None) };
        let argument = (&raw const job).cast_mut().cast();
        let PoolFunctions { parallelize_1d, compute_1d, .. } = self.functions;
        // SAFETY: these are the functions' signatures, and both return only when every task has.
        unsafe {
            if parallelize_1d.is_null() {
                std::mem::transmute::<*mut c_void, Compute>(compute_1d)(
                    self.handle,
                    run_job,
                    argument,
                    count,
                );
            } else {
                let parallelize = std::mem::transmute::<*mut c_void, Parallelize>(parallelize_1d);
                parallelize(self.handle, run_job, argument, count, 0);
            }
        }
        if let Ok(Some(panic)) = job.panic.into_inner() {
            resume_unwind(panic);
        }
    }
}
