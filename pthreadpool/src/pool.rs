//! The threads, and how a loop reaches them.
//!
//! Each thread gets an even share of the indices, and then helps with the shares of the others.

use crate::thread::{Routine, Thread};
use nnpack_float_mode::{FloatMode, Subnormals};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};
use std::sync::{Condvar, Mutex, PoisonError};

const DISABLE_DENORMALS: u32 = 1;
const YIELD_WORKERS: u32 = 2;

/// A few hundred microseconds: long enough to bridge the gap between two layers of a network.
const SPINS_BEFORE_SLEEP: usize = 20_000;
const MAX_THREADS: usize = 1 << 16;

struct Loop<'a> {
    task: &'a (dyn Fn(usize, usize) + Sync),
    flags: u32,
}

impl Loop<'_> {
    fn in_mode(&self, work: &mut dyn FnMut()) {
        if self.flags & DISABLE_DENORMALS == 0 {
            work()
        } else {
            FloatMode::current().with(Subnormals::Flush).run(work)
        }
    }
}

#[derive(Default)]
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: AtomicUsize,
}

/// A counter that threads can wait for, at first by spinning.
#[derive(Default)]
#[repr(align(128))]
struct Signal {
    count: AtomicUsize,
    sleepers: AtomicUsize,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Signal {
    fn raise(&self) {
        self.count.fetch_add(1, SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            drop(self.lock.lock());
            self.changed.notify_all();
        }
    }

    fn wait_for(&self, count: usize, spins: usize) {
        for _ in 0..spins {
            if self.count.load(Acquire) == count {
                return;
            }
            std::hint::spin_loop();
        }
        self.sleepers.fetch_add(1, SeqCst);
        let guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        drop(self.changed.wait_while(guard, |()| self.count.load(SeqCst) != count));
        self.sleepers.fetch_sub(1, SeqCst);
    }
}

#[derive(Default)]
struct Shared {
    /// Null tells the workers to end.
    current: AtomicPtr<Loop<'static>>,
    shares: Vec<Share>,
    started: Signal,
    finished: Signal,
    /// The workers that have taken their number.
    numbered: AtomicUsize,
}

impl Shared {
    fn work(&self, thread: usize, current: &Loop) {
        current.in_mode(&mut || {
            for share in self.shares[thread..].iter().chain(&self.shares[..thread]) {
                let end = share.end.load(Relaxed);
                while share.next.load(Relaxed) < end {
                    match share.next.fetch_add(1, Relaxed) {
                        index if index < end => (current.task)(thread, index),
                        _ => break,
                    }
                }
            }
        });
    }
}

impl Routine for Shared {
    fn run(&self) {
        let thread = self.numbered.fetch_add(1, Relaxed) + 1;
        let mut seen = 0usize;
        let mut spins = 0;
        loop {
            seen = seen.wrapping_add(1);
            self.started.wait_for(seen, spins);
            // SAFETY: `run` keeps the loop alive until every worker has raised `finished`.
            let Some(current) = (unsafe { self.current.load(Relaxed).as_ref() }) else { return };
            spins = if current.flags & YIELD_WORKERS == 0 { SPINS_BEFORE_SLEEP } else { 0 };
            self.work(thread, current);
            self.finished.raise();
        }
    }
}

pub struct Pool {
    /// One element. A vector, because its allocation can fail without an abort.
    shared: Vec<Shared>,
    workers: Vec<Thread>,
    /// Held for the length of a loop. It counts how often `finished` will have been raised.
    turn: Mutex<usize>,
}

fn reserve<T>(len: usize) -> Option<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).ok().map(|()| values)
}

impl Pool {
    pub fn new(threads: usize) -> Option<Box<Pool>> {
        let mut shares = reserve(Some(threads).filter(|&threads| threads <= MAX_THREADS)?)?;
        shares.resize_with(threads, Share::default);
        let mut shared = reserve(1)?;
        shared.push(Shared { shares, ..Shared::default() });
        let mut pools = reserve(1)?;
        pools.push(Pool { shared, workers: reserve(threads - 1)?, turn: Mutex::new(0) });
        // SAFETY: a slice of one element has that element's layout.
        let mut pool = unsafe { Box::from_raw(Box::into_raw(pools.into_boxed_slice()).cast::<Pool>()) };
        for _ in 1..threads {
            // SAFETY: `drop` joins the workers before it frees what they share.
            let shared = unsafe { &*pool.shared.as_ptr() };
            pool.workers.push(Thread::start(shared)?);
        }
        Some(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared[0].shares.len()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared[0].current.store(std::ptr::null_mut(), Relaxed);
        self.shared[0].started.raise();
        self.workers.drain(..).for_each(Thread::join);
    }
}

/// Calls `task` with the number of its thread, and each index below `count`.
pub fn run(pool: Option<&Pool>, flags: u32, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
    let current = Loop { task, flags };
    let Some(pool) = pool.filter(|pool| pool.threads() > 1 && count > 1) else {
        return current.in_mode(&mut || (0..count).for_each(|index| task(0, index)));
    };
    let shared = &pool.shared[0];
    let mut turn = pool.turn.lock().unwrap_or_else(PoisonError::into_inner);
    let each = count / pool.threads();
    let longer = count % pool.threads();
    let start = |thread: usize| thread * each + thread.min(longer);
    for (thread, share) in shared.shares.iter().enumerate() {
        share.next.store(start(thread), Relaxed);
        share.end.store(start(thread + 1), Relaxed);
    }
    shared.current.store((&raw const current).cast_mut().cast(), Relaxed);
    shared.started.raise();
    shared.work(0, &current);
    *turn = turn.wrapping_add(pool.workers.len());
    shared.finished.wait_for(*turn, SPINS_BEFORE_SLEEP);
}
