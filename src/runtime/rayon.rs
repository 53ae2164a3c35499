//! Rayon's pools as a [`ThreadPool`].

use super::ThreadPool;

/// Rayon's current pool: the one that the calling thread belongs to, or else the global one.
#[derive(Clone, Copy, Debug)]
pub struct Rayon;

impl ThreadPool for Rayon {
    fn threads(&self) -> usize {
        rayon_core::current_num_threads()
    }

    fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync)) {
        rayon_core::scope(|scope| (0..count).for_each(|index| scope.spawn(move |_| job(index))));
    }
}

impl ThreadPool for rayon_core::ThreadPool {
    fn threads(&self) -> usize {
        self.current_num_threads()
    }

    fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync)) {
        self.install(|| Rayon.run(count, job));
    }
}

#[test]
fn each_job_runs_once_on_the_pools_threads() {
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let seen = std::sync::Mutex::new(Vec::new());
    pool.run(3, &|index| seen.lock().unwrap().push((index, pool.current_thread_index().is_some())));
    let mut seen = seen.into_inner().unwrap();
    seen.sort();
    assert_eq!((pool.threads(), seen), (3, vec![(0, true), (1, true), (2, true)]));
}
