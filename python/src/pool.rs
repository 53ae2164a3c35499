//! The threads of ONNX models.

use nnpack::{Context, ThreadPool};
use pyo3::exceptions::PyOSError;
use pyo3::prelude::*;

/// The CPUs that the affinity and a container's quota allow.
#[pyfunction]
pub fn usable_cpus() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Workers for the callers' own threads to share.
#[pyclass(frozen)]
pub struct Pool {
    /// Without workers there is none.
    pool: Option<rayon_core::ThreadPool>,
    #[pyo3(get)]
    workers: usize,
    /// The one that has the workers.
    #[pyo3(get)]
    process: u32,
}

#[pymethods]
impl Pool {
    #[new]
    fn new(workers: usize) -> PyResult<Self> {
        let builder = rayon_core::ThreadPoolBuilder::new().thread_name(|index| format!("nnpack-{index}"));
        let pool = (workers > 0).then(|| builder.num_threads(workers).build()).transpose();
        let pool = pool.map_err(|error| PyOSError::new_err(error.to_string()))?;
        Ok(Self { pool, workers, process: std::process::id() })
    }
}

impl Pool {
    /// Calls `work` on this thread, with `threads - 1` of the workers to help.
    pub fn with<R>(&self, threads: usize, work: impl FnOnce(&Context) -> R) -> R {
        match &self.pool {
            Some(pool) => work(&Context::with_pool(&Share { pool, threads })),
            None => work(&Context::default()),
        }
    }
}

impl Drop for Pool {
    /// After a fork there are no workers to stop, and one may have left a lock held.
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.pool.take());
        }
    }
}

struct Share<'a> {
    pool: &'a rayon_core::ThreadPool,
    threads: usize,
}

impl ThreadPool for Share<'_> {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync)) {
        self.pool.in_place_scope(|scope| {
            (1..count).for_each(|index| scope.spawn(move |_| job(index)));
            job(0);
        });
    }
}
