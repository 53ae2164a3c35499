//! One dispatch for a whole run. A pool's workers wait for each step here, which is quicker than waking them for it.

use super::context::MAX_THREADS;
use super::{Context, Finally, FloatMode, ThreadPool, now};
use crossbeam_utils::CachePadded;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::Duration;

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// A thread that waits spins at first, then offers its CPU to others, and after this long sleeps.
const PATIENCE: Duration = Duration::from_micros(500);
const SPINS: usize = 500;

/// Where one thread waits.
#[derive(Default)]
struct Seat {
    is_asleep: AtomicBool,
    lock: Mutex<()>,
    bell: Condvar,
}

impl Seat {
    fn wait_until(&self, is_ready: impl Fn() -> bool) {
        for _ in 0..SPINS {
            if is_ready() {
                return;
            }
            std::hint::spin_loop();
        }
        let start = now();
        while start.is_some_and(|start| start.elapsed() < PATIENCE) {
            if is_ready() {
                return;
            }
            std::thread::yield_now();
        }
        let guard = self.lock.lock().expect("nothing panics under this lock");
        self.is_asleep.store(true, SeqCst);
        let _guard = self.bell.wait_while(guard, |()| !is_ready());
        self.is_asleep.store(false, SeqCst);
    }

    /// After a change that its thread may be waiting for.
    fn wake(&self) {
        if self.is_asleep.load(SeqCst) {
            drop(self.lock.lock());
            self.bell.notify_one();
        }
    }
}

/// The first thread to arrive leads. It never waits for a helper that has not begun, so any pool will do.
struct Team {
    threads: usize,
    arrivals: AtomicUsize,
    /// A `Job` on the leader's stack, or null.
    job: AtomicPtr<()>,
    /// Counts the jobs.
    round: CachePadded<AtomicUsize>,
    /// The threads that the latest job has work for.
    wanted: AtomicUsize,
    /// The helpers that may be using `job`.
    busy: CachePadded<AtomicUsize>,
    is_over: AtomicBool,
    /// The leader has the first.
    seats: [Seat; MAX_THREADS],
}

impl Team {
    fn new(threads: usize) -> Self {
        Self {
            threads,
            arrivals: AtomicUsize::new(0),
            job: AtomicPtr::default(),
            round: CachePadded::default(),
            wanted: AtomicUsize::new(0),
            busy: CachePadded::default(),
            is_over: AtomicBool::new(false),
            seats: std::array::from_fn(|_| Seat::default()),
        }
    }

    fn help(&self, number: usize) {
        let mut seen = 0;
        while number < self.threads && !self.is_over.load(SeqCst) {
            let has_work = || self.round.load(SeqCst) != seen && number < self.wanted.load(SeqCst);
            self.seats[number].wait_until(|| has_work() || self.is_over.load(SeqCst));
            seen = self.round.load(SeqCst);
            self.busy.fetch_add(1, SeqCst);
            let _leave = Finally(|| {
                self.busy.fetch_sub(1, SeqCst);
                self.seats[0].wake();
            });
            // SAFETY: the leader withdraws the job and then waits until none is busy, before the job's borrow ends.
            if let Some(job) = unsafe { self.job.load(SeqCst).cast::<Job>().as_ref() } {
                job(number);
            }
        }
    }

    fn dismiss(&self) {
        self.is_over.store(true, SeqCst);
        self.seats[..self.threads].iter().for_each(Seat::wake);
    }
}

/// It may repeat or leave out any index but 0, and count past `count`, all of which a crew allows.
impl ThreadPool for Team {
    fn threads(&self) -> usize {
        self.threads
    }

    fn run(&self, count: usize, mut job: Job) {
        let own = job;
        let _withdraw = Finally(|| {
            self.job.store(null_mut(), SeqCst);
            self.seats[0].wait_until(|| self.busy.load(SeqCst) == 0);
        });
        self.job.store((&raw mut job).cast(), SeqCst);
        self.wanted.store(count, SeqCst);
        self.round.fetch_add(1, SeqCst);
        self.seats.iter().take(count).for_each(Seat::wake);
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
            let team = Team::new(self.threads);
            pool.run(self.threads, &|_| match team.arrivals.fetch_add(1, SeqCst) {
                0 => {
                    let _dismiss = Finally(|| team.dismiss());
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
