//! Keeps a pool's workers off the caller's CPU, if `NNPACK_MOVE_WORKERS` asks for that.
//!
//! Linux puts a worker there when the other CPUs look busy, as they do while an OpenMP runtime spins. The two
//! then take turns to spin through a time slice, and a call of 50 µs takes 8 ms.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The scheduler may pass over a waiting thread a few times.
const YIELDS: usize = 4;

/// Watches over the jobs of one dispatch.
pub struct Placement {
    caller: libc::pthread_t,
    cpu: libc::c_int,
    unstarted: AtomicUsize,
}

impl Placement {
    /// Made on the calling thread.
    pub fn new(jobs: usize) -> Self {
        // SAFETY: neither function has preconditions.
        unsafe { Self { caller: libc::pthread_self(), cpu: libc::sched_getcpu(), unstarted: jobs.into() } }
    }

    pub fn run(&self, job: impl FnOnce()) {
        self.unstarted.fetch_sub(1, Relaxed);
        let here = Self::new(0);
        if here.caller != self.caller {
            if here.cpu == self.cpu {
                leave(self.cpu as usize);
            }
            return job();
        }
        job();
        // A worker that is late may be waiting for this CPU. It can only move if it gets a job.
        for _ in (0..YIELDS).take_while(|_| self.unstarted.load(Relaxed) > 0) {
            std::thread::yield_now();
        }
    }
}

/// Moves this thread to another of the CPUs that it is allowed. Its affinity is the same afterwards.
fn leave(cpu: usize) {
    let Some(allowed) = affinity().filter(|_| cpu < libc::CPU_SETSIZE as usize) else { return };
    let mut others = allowed;
    // SAFETY: the CPU lies within the set.
    unsafe { libc::CPU_CLR(cpu, &mut others) };
    // The host may have pinned the thread meanwhile, and then its choice stands.
    // SAFETY: both sets are valid.
    if set_affinity(&others) && affinity().is_some_and(|now| unsafe { libc::CPU_EQUAL(&now, &others) }) {
        set_affinity(&allowed);
    }
}

fn affinity() -> Option<libc::cpu_set_t> {
    // SAFETY: a set is plain bits, and the size is its own.
    unsafe {
        let mut set = std::mem::zeroed();
        (libc::sched_getaffinity(0, size_of_val(&set), &mut set) == 0).then_some(set)
    }
}

fn set_affinity(set: &libc::cpu_set_t) -> bool {
    // SAFETY: the size is the set's own.
    unsafe { libc::sched_setaffinity(0, size_of_val(set), set) == 0 }
}

#[test]
fn a_worker_leaves_the_callers_cpu_and_keeps_its_affinity() {
    let cpus = || {
        let set = affinity().unwrap();
        // SAFETY: each CPU lies within the set.
        (0..libc::CPU_SETSIZE as usize)
            .filter(|&cpu| unsafe { libc::CPU_ISSET(cpu, &set) })
            .collect::<Vec<_>>()
    };
    let allowed = cpus();
    let mut moves = 0;
    for _ in 0..20 {
        // No thread has the number 0, so this one is a worker.
        let placement = Placement { caller: 0, ..Placement::new(1) };
        placement.run(|| moves += usize::from(Placement::new(0).cpu != placement.cpu));
        assert_eq!(cpus(), allowed);
    }
    // The scheduler is free to move it back at once, but seldom does.
    assert_eq!(moves > 10, allowed.len() > 1);
}
