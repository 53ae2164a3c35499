//! The threads, and how a loop reaches them.
//!
//! Each thread gets an even share of the indices, and then helps with the shares of the others.

use crate::float_mode::{Subnormals, with_float_mode};
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;

const DISABLE_DENORMALS: u32 = 1;
const YIELD_WORKERS: u32 = 2;

/// A few hundred microseconds: long enough to bridge the gap between two layers of a network.
const SPINS_BEFORE_SLEEP: usize = 20_000;
const MAX_THREADS: usize = 1 << 16;

struct Loop<'a> {
    task: &'a (dyn Fn(usize) + Sync),
    flags: u32,
}

impl Loop<'_> {
    fn in_mode(&self, work: &dyn Fn()) {
        if self.flags & DISABLE_DENORMALS == 0 { work() } else { with_float_mode(Subnormals::Flush, work) }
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

struct Shared {
    /// Null tells the workers to end.
    current: AtomicPtr<Loop<'static>>,
    shares: Vec<Share>,
    started: Signal,
    finished: Signal,
}

impl Shared {
    fn work(&self, thread: usize, current: &Loop) {
        current.in_mode(&|| {
            for share in self.shares[thread..].iter().chain(&self.shares[..thread]) {
                let end = share.end.load(Relaxed);
                while share.next.load(Relaxed) < end {
                    match share.next.fetch_add(1, Relaxed) {
                        index if index < end => (current.task)(index),
                        _ => break,
                    }
                }
            }
        });
    }

    fn serve(&self, thread: usize) {
        let (mut seen, mut spins) = (0usize, 0);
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
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// Held for the length of a loop. It counts how often `finished` will have been raised.
    turn: Mutex<usize>,
}

impl Pool {
    pub fn new(threads: usize) -> Option<Pool> {
        let shares = (threads <= MAX_THREADS).then(|| (0..threads).map(|_| Share::default()).collect())?;
        let shared = Shared {
            current: AtomicPtr::default(),
            shares,
            started: Signal::default(),
            finished: Signal::default(),
        };
        let mut pool = Pool { shared: Arc::new(shared), workers: Vec::new(), turn: Mutex::new(0) };
        for thread in 1..threads {
            let shared = Arc::clone(&pool.shared);
            // As much stack as C gives a thread by default.
            let builder = std::thread::Builder::new().name("pthreadpool".into()).stack_size(8 << 20);
            pool.workers.push(builder.spawn(move || shared.serve(thread)).ok()?);
        }
        Some(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.shares.len()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.current.store(std::ptr::null_mut(), Relaxed);
        self.shared.started.raise();
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

/// Calls `task` with each index below `count`.
pub fn run(pool: Option<&Pool>, flags: u32, count: usize, task: &(dyn Fn(usize) + Sync)) {
    let current = Loop { task, flags };
    let Some(pool) = pool.filter(|pool| pool.threads() > 1 && count > 1) else {
        return current.in_mode(&|| (0..count).for_each(task));
    };
    let (shared, mut turn) = (&*pool.shared, pool.turn.lock().unwrap_or_else(PoisonError::into_inner));
    let (each, longer) = (count / pool.threads(), count % pool.threads());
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
