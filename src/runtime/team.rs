//! One dispatch for a whole run. A pool's workers wait for each step here, which is quicker than waking them for it.

use super::{Context, FloatMode, ThreadPool};
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst};

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// The first thread to arrive leads. It never waits for a helper that has not begun, so any pool will do.
#[derive(Default)]
struct Team {
    threads: usize,
    arrivals: AtomicUsize,
    /// A `Job` on the leader's stack, or null.
    job: AtomicPtr<()>,
    /// Counts the jobs.
    round: AtomicUsize,
    /// The helpers that may be using `job`.
    busy: AtomicUsize,
    is_over: AtomicBool,
}

/// Runs when it is dropped, so on a panic too.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Waits are short unless the threads outnumber the CPUs, and then the other thread needs this one.
fn wait_until(is_ready: impl Fn() -> bool) {
    const SPINS: usize = 2000;
    for _ in (0..SPINS).take_while(|_| !is_ready()) {
        std::hint::spin_loop();
    }
    while !is_ready() {
        std::thread::yield_now();
    }
}

impl Team {
    fn help(&self, number: usize) {
        let mut seen = 0;
        while !self.is_over.load(SeqCst) {
            wait_until(|| self.round.load(SeqCst) != seen || self.is_over.load(SeqCst));
            seen = self.round.load(SeqCst);
            self.busy.fetch_add(1, SeqCst);
            let _leave = Finally(|| _ = self.busy.fetch_sub(1, SeqCst));
            // SAFETY: the leader withdraws the job and then waits until none is busy, before the job's borrow ends.
            if let Some(job) = unsafe { self.job.load(SeqCst).cast::<Job>().as_ref() } {
                job(number);
            }
        }
    }
}

/// It may repeat or leave out any index but 0, and count past `count`, all of which a crew allows.
impl ThreadPool for Team {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, _count: usize, mut job: Job) {
        let own = job;
        let _withdraw = Finally(|| {
            self.job.store(null_mut(), SeqCst);
            wait_until(|| self.busy.load(SeqCst) == 0);
        });
        self.job.store((&raw mut job).cast(), SeqCst);
        self.round.fetch_add(1, SeqCst);
        own(0);
    }
}

impl Context<'_> {
    /// Runs `work` on some thread, with the others at its call if that `is_worthwhile`.
    pub(crate) fn as_team<R: Send + Sync>(
        &self,
        is_worthwhile: bool,
        work: &(dyn Fn(&Context) -> R + Sync),
    ) -> R {
        let result = OnceLock::new();
        let lead =
            |context: &Context| FloatMode::STANDARD.run(&mut || _ = result.get_or_init(|| work(context)));
        if let Some(pool) = self.pool.filter(|_| is_worthwhile && self.threads > 1) {
            let team = Team { threads: self.threads, ..Team::default() };
            pool.run(self.threads, &|_| match team.arrivals.fetch_add(1, SeqCst) {
                0 => {
                    let _dismiss = Finally(|| team.is_over.store(true, SeqCst));
                    lead(&Context { pool: Some(&team), ..*self });
                }
                number => team.help(number),
            });
        }
        if result.get().is_none() {
            lead(self);
        }
        result.into_inner().expect("some thread has led")
    }
}
