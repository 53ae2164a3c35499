//! Spreads a layer's tasks over the caller's threads.

use super::stalls::{STALLS, nanoseconds};
use super::{FloatMode, Phase, PhaseClock, Scratch, Subnormals, settings};
use crate::simd::{Dst, Isa};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed};

/// Threads that the library may borrow. It starts none of its own.
pub trait ThreadPool: Sync {
    /// How many jobs can run at once.
    fn threads(&self) -> usize;

    /// Calls `job` with each index below `count`, in parallel, and returns when all have finished.
    fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync));
}

/// Where a call runs: by default on the calling thread alone. Results never depend on it.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub(super) pool: Option<&'a dyn ThreadPool>,
    pub(crate) threads: usize,
    pub(crate) isa: Isa,
    pub(crate) clock: Option<&'a PhaseClock>,
    /// Tests lower it, so that small layers are split too.
    pub(crate) cycles_worth_a_thread: f64,
}

pub(super) const MAX_THREADS: usize = 256;

/// A thread must save more time than it takes to hand it work.
const CYCLES_WORTH_A_THREAD: f64 = 16_000.0;

impl Default for Context<'_> {
    fn default() -> Self {
        Self {
            pool: None,
            threads: 1,
            isa: settings().isa,
            clock: None,
            cycles_worth_a_thread: CYCLES_WORTH_A_THREAD,
        }
    }
}

impl<'a> Context<'a> {
    /// Runs calls on `pool`.
    pub fn with_pool(pool: &'a dyn ThreadPool) -> Self {
        Self { pool: Some(pool), threads: pool.threads().clamp(1, MAX_THREADS), ..Self::default() }
    }

    pub(crate) fn on_one_thread(&self) -> Self {
        Self { pool: None, threads: 1, ..*self }
    }

    /// How many threads a job of about this many cycles should wake.
    pub(crate) fn workers_for(&self, cycles: f64) -> usize {
        ((cycles / self.cycles_worth_a_thread) as usize).clamp(1, self.threads)
    }

    /// Up to `workers` threads, without scratch memory.
    pub(crate) fn crew(&self, workers: usize, subnormals: Subnormals) -> Crew<'_> {
        // The tests' pools are slow, and must get their jobs all the same.
        let is_stalled = workers > 1 && !cfg!(test) && STALLS.is_paused(nanoseconds);
        Crew { context: self, workers: if is_stalled { 1 } else { workers }, subnormals, scratch: None }
    }
}

/// The threads that work on one call.
#[derive(Clone, Copy)]
pub struct Crew<'a> {
    context: &'a Context<'a>,
    workers: usize,
    subnormals: Subnormals,
    scratch: Option<&'a Scratch<'a>>,
}

impl<'a> Crew<'a> {
    /// Gives each worker a slot of `scratch`, and sends home those that get none.
    pub fn with_scratch(self, scratch: &'a Scratch<'a>) -> Self {
        Self { scratch: Some(scratch), workers: self.workers.min(scratch.workers), ..self }
    }

    /// Calls `task` once with each index below `tasks`.
    pub fn run(&self, tasks: usize, task: &(dyn Fn(&Worker, usize) + Sync)) {
        let workers = self.workers.min(tasks).max(1);
        let work = |number: usize, tasks: &dyn Fn(&Worker)| {
            let slot = self.scratch.map_or(Dst::new(&mut []), |scratch| scratch.slot(number));
            let worker = Worker { slot, clock: self.context.clock, workers };
            FloatMode::STANDARD.with(self.subnormals).run(&mut || tasks(&worker));
        };
        let Some(pool) = self.context.pool.filter(|_| workers > 1) else {
            return work(0, &|worker| (0..tasks).for_each(|index| task(worker, index)));
        };
        // Each worker has a run of neighbouring tasks, which share cache lines, and then helps with the other
        // runs. It always does its own first task, so a repeated call finds its data in cache.
        let run = |number: usize| number * tasks / workers..(number + 1) * tasks / workers;
        let counters = [const { AtomicUsize::new(1) }; MAX_THREADS];
        // They are spread out, so that each of up to 32 workers has a cache line to itself.
        let spacing = MAX_THREADS / workers;
        let taken = |owner: usize| &counters[owner * spacing];
        // The first worker's pace tells how long one thread would have taken.
        let time_alone = AtomicI64::new(0);
        let share = |number: usize, worker: &Worker| {
            let start = (number == 0).then(nanoseconds).flatten();
            let mut done = 1;
            task(worker, run(number).start);
            for owner in (number..workers).chain(0..number).filter(|&owner| run(owner).len() > 1) {
                while let Some(index) = run(owner).nth(taken(owner).fetch_add(1, Relaxed)) {
                    task(worker, index);
                    done += 1;
                }
            }
            if let Some((start, end)) = start.and_then(|start| Some((start, nanoseconds()?))) {
                time_alone.store((end - start) / done * tasks as i64, Relaxed);
            }
        };
        // `ThreadPool` is a safe trait, so a pool that repeats or drops an index must do no harm.
        let started = [const { AtomicBool::new(false) }; MAX_THREADS];
        let work_once = |number: usize| {
            if number < workers && !started[number].swap(true, Relaxed) {
                work(number, &|worker| share(number, worker));
            }
        };
        let start = nanoseconds();
        pool.run(workers, &work_once);
        (0..workers).for_each(work_once);
        if let Some((start, end)) = start.zip(nanoseconds()) {
            STALLS.enter(time_alone.into_inner() - (end - start), end);
        }
    }

    /// Calls `task` on ranges that partition `0..len`, and start at multiples of `unit`.
    pub fn run_ranges(
        &self,
        len: usize,
        unit: usize,
        task: &(dyn Fn(&Worker, std::ops::Range<usize>) + Sync),
    ) {
        if self.workers == 1 {
            return self.run(1, &|worker, _| task(worker, 0..len));
        }
        let step = len.div_ceil(self.workers).next_multiple_of(unit).max(unit);
        self.run(len.div_ceil(step), &|worker, index| {
            task(worker, index * step..len.min((index + 1) * step))
        });
    }
}

/// One thread's share of a [`Crew`].
pub struct Worker<'a> {
    /// Scratch memory that no other thread touches. It starts on a cache line and holds anything.
    pub slot: Dst<'a>,
    clock: Option<&'a PhaseClock>,
    workers: usize,
}

impl Worker<'_> {
    /// Runs `work`, and charges its time to `phase` if the caller asked for a profile.
    pub fn timed<R>(&self, phase: Phase, work: impl FnOnce() -> R) -> R {
        let start = self.clock.and_then(|clock| Some((clock, super::now()?)));
        let result = work();
        if let Some((clock, start)) = start {
            clock.add(phase, start.elapsed(), self.workers);
        }
        result
    }
}
