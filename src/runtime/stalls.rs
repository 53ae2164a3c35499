//! Keeps work on the calling thread while a pool's workers cannot get a CPU.
//!
//! A dispatch ends when every worker has reported, so one that waits for a CPU, as it does beside a spinning OpenMP
//! runtime, costs a time slice of some milliseconds. Results do not depend on the threads, so the clock may decide.
//! CPUs are short for the whole process, so all pools share one account.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Instant;

const MILLISECOND: i64 = 1_000_000;
/// Earlier gains pay for stalls up to this long, so that a hiccup does not cost a busy pool its threads.
const MAX_CREDIT: i64 = 20 * MILLISECOND;
/// Waking a sleeping pool takes less.
const MAX_DEBT: i64 = MILLISECOND;
/// A pause is this many times the debt that caused it, and grows each time until the pool has paid again.
/// A failed try costs more than its stall, because the worker goes on spinning for tens of milliseconds.
const FIRST_PAUSE_FACTOR: i64 = 2;
const PAUSE_GROWTH: i64 = 8;
const MAX_PAUSE_FACTOR: i64 = 512;
const MAX_PAUSE: i64 = 500 * MILLISECOND;

pub static STALLS: Account = Account::new();

/// Nanoseconds since the first call. `None` where there is no clock.
pub fn nanoseconds() -> Option<i64> {
    static EPOCH: OnceLock<Instant> = OnceLock::new();
    let now = super::now()?;
    Some(now.saturating_duration_since(*EPOCH.get_or_init(|| now)).as_nanos() as i64)
}

/// What dispatches have gained and lost, in nanoseconds. Callers that race here lose an entry at worst.
pub struct Account {
    balance: AtomicI64,
    pause_factor: AtomicI64,
    /// Zero, unless a pause is on or has just ended.
    paused_until: AtomicI64,
}

impl Account {
    const fn new() -> Self {
        Self {
            balance: AtomicI64::new(0),
            pause_factor: AtomicI64::new(FIRST_PAUSE_FACTOR),
            paused_until: AtomicI64::new(0),
        }
    }

    pub fn is_paused(&self, now: impl FnOnce() -> Option<i64>) -> bool {
        let until = self.paused_until.load(Relaxed);
        let is_paused = until != 0 && now().is_some_and(|now| now < until);
        if until != 0 && !is_paused {
            self.paused_until.store(0, Relaxed);
        }
        is_paused
    }

    /// Enters a dispatch that ended `now`, and was `gain` faster than the calling thread alone would have been.
    pub fn enter(&self, gain: i64, now: i64) {
        let mut balance = (self.balance.load(Relaxed) + gain).min(MAX_CREDIT);
        if balance == MAX_CREDIT {
            self.pause_factor.store(FIRST_PAUSE_FACTOR, Relaxed);
        } else if balance < -MAX_DEBT {
            let factor = self.pause_factor.load(Relaxed);
            self.paused_until.store(now + (-balance * factor).min(MAX_PAUSE), Relaxed);
            self.pause_factor.store((PAUSE_GROWTH * factor).min(MAX_PAUSE_FACTOR), Relaxed);
            balance = 0;
        }
        self.balance.store(balance, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1000 * MILLISECOND;

    /// The time for a second's worth of calls that each take `alone`, or `pooled(time)` with the pool.
    fn simulate(alone: i64, pooled: impl Fn(i64) -> i64) -> i64 {
        let account = Account::new();
        (0..SECOND / alone).fold(0, |now, _| {
            if account.is_paused(|| Some(now)) {
                return now + alone;
            }
            account.enter(alone - pooled(now), now + pooled(now));
            now + pooled(now)
        })
    }

    #[test]
    fn a_pool_that_always_stalls_costs_little() {
        for (alone, stall) in [(20_000, 8 * MILLISECOND), (MILLISECOND, 4 * MILLISECOND), (10_000, 50_000)] {
            assert!(simulate(alone, |_| alone + stall) < SECOND * 115 / 100);
        }
    }

    #[test]
    fn the_pool_serves_again_once_it_has_its_cpus() {
        let time = simulate(100_000, |now| if now < SECOND / 10 { 8 * MILLISECOND } else { 50_000 });
        assert!(time < SECOND * 70 / 100);
    }

    #[test]
    fn a_rare_stall_costs_only_itself() {
        let stalls = |now: i64| now > SECOND / 10 && now % (SECOND / 10) < 50_000;
        assert!(
            simulate(100_000, |now| if stalls(now) { 8 * MILLISECOND } else { 50_000 }) < SECOND * 55 / 100
        );
    }
}
