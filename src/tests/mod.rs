//! Every layer against a plain f64 reference, on every instruction set that this CPU can run.

mod accuracy;
mod activations;
mod any_case;
mod any_convolution;
mod byte_kernels;
mod cliffs;
mod convolution;
mod definition;
mod fully_connected;
mod functions;
mod graph;
mod guard;
mod matmul;
mod planning;
mod pooling;
mod prelu;
mod races;
mod rearranging;
mod reduced;
mod reference;

use crate::simd::Isa;
use crate::{Context, ThreadPool};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Set by the scripts that run the tests under an emulator, which is a few hundred times slower. WebAssembly's runner
/// is slow too, and has no environment.
fn is_emulated() -> bool {
    cfg!(target_family = "wasm") || std::env::var_os("NNPACK_TEST_EMULATED").is_some()
}

/// Runs `test` on seeded random values, and shrinks the first that fails.
fn for_random<S: Strategy>(cases: u32, values: S, test: impl Fn(S::Value)) {
    let cases = if is_emulated() { cases.div_ceil(12) } else { cases };
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&values, |value| {
        test(value);
        Ok(())
    });
    outcome.unwrap();
}

/// One context for each instruction set. An emulator is there for the widest one only.
#[track_caller]
fn contexts() -> impl Iterator<Item = Context<'static>> {
    #[cfg(target_family = "wasm")]
    crate::runtime::report_progress();
    Isa::testable().into_iter().take(if is_emulated() { 1 } else { usize::MAX }).map(|isa| {
        let mut context = Context::default();
        context.isa = isa;
        context
    })
}

/// A pool that starts a thread for each job, where there are threads.
struct Threads(usize);

impl ThreadPool for Threads {
    fn threads(&self) -> usize {
        self.0
    }

    fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync)) {
        if cfg!(target_family = "wasm") {
            return (0..count).rev().for_each(job);
        }
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || job(index))).collect();
            // ThreadSanitizer sees a join, but not the end of the scope.
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        });
    }
}

/// A pool that notes whether it was given more than one job.
struct Watched {
    pool: Threads,
    has_split: AtomicBool,
}

impl ThreadPool for Watched {
    fn threads(&self) -> usize {
        self.pool.threads()
    }

    fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync)) {
        self.has_split.fetch_or(count > 1, Relaxed);
        self.pool.run(count, job);
    }
}

thread_local! {
    /// Whether every call of `on_any_threads` since `proving_splits` began has split its work.
    static ALL_SPLIT: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Returns `compute`'s result in `context`, having checked that 2, 3 and 8 threads give the same bits. Any work
/// is worth a thread here, but a random layer may have only one task: see [`proving_splits`].
fn on_any_threads(context: &Context, compute: impl Fn(&Context) -> Vec<f32>) -> Vec<f32> {
    let alone = compute(context);
    for threads in [2, 3, 8] {
        let pool = Watched { pool: Threads(threads), has_split: AtomicBool::new(false) };
        let mut shared = Context::with_pool(&pool);
        shared.isa = context.isa;
        shared.cycles_worth_a_thread = 1.0;
        assert!(
            same_bits(&compute(&shared), &alone),
            "{:?}: {threads} threads change the result",
            context.isa
        );
        ALL_SPLIT.set(Some(ALL_SPLIT.get().unwrap_or(true) && pool.has_split.into_inner()));
    }
    alone
}

/// Runs `check`, and fails unless it calls [`on_any_threads`] and each pool there gets several jobs.
#[track_caller]
fn proving_splits(check: impl FnOnce()) {
    ALL_SPLIT.set(None);
    check();
    assert_eq!(ALL_SPLIT.get(), Some(true), "the work was not split");
}

fn same_bits(a: &[f32], b: &[f32]) -> bool {
    a.len() == b.len()
        && a.iter().zip(b).all(|(a, b)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan()))
}

/// Seeded values, uniform in `(low, 1)`.
fn uniform_from(low: f32, len: usize, seed: u64) -> Vec<f32> {
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        low + (1.0 - low) * ((state >> 41) as f32 + 0.5) / (1 << 23) as f32
    };
    std::iter::repeat_with(next).take(len).collect()
}

fn uniform(len: usize, seed: u64) -> Vec<f32> {
    uniform_from(-1.0, len, seed)
}

/// Calls `fill` on NaNs that start off a vector boundary, and returns what it leaves.
fn filled(len: usize, fill: impl FnOnce(&mut [f32]) -> Result<(), crate::Error>) -> Vec<f32> {
    let mut values = vec![f32::NAN; len + 1];
    fill(&mut values[1..]).unwrap();
    values.split_off(1)
}

/// The largest difference over the largest magnitude, or over `floor` if that is more. Infinite if the two
/// disagree on which elements are finite.
fn error_above(floor: f64, got: &[f32], exact: &[f64]) -> f64 {
    assert_eq!(got.len(), exact.len());
    let difference = |(&got, &exact): (&f32, &f64)| match (got.is_finite(), exact.is_finite()) {
        (true, true) => (f64::from(got) - exact).abs(),
        (false, false) => 0.0,
        _ => f64::INFINITY,
    };
    let scale =
        exact.iter().filter(|value| value.is_finite()).fold(floor, |scale, value| value.abs().max(scale));
    got.iter().zip(exact).map(difference).fold(0.0, f64::max) / scale
}

/// The contract's measure. A tiny random layer may have only outputs that cancel, hence the floor.
fn error(got: &[f32], exact: &[f64]) -> f64 {
    error_above(0.5, got, exact)
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// Checks `⟨forward(x), g⟩ = ⟨x, backward(g)⟩`.
fn assert_adjoint(output: &[f32], grad_output: &[f32], input: &[f32], grad_input: &[f32]) {
    let scale = (dot(output, output) * dot(grad_output, grad_output)).sqrt().max(1.0);
    let forward = dot(output, grad_output);
    let backward = dot(input, grad_input);
    assert!((forward - backward).abs() <= 3e-5 * scale, "not adjoint: {forward} and {backward}");
}
