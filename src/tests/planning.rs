//! What the plans promise, checked without running them.

use super::convolution::{auto, same};
use super::reference::PASSES;
use super::*;
use crate::layers::convolution::internals::{all_candidates, estimate, plan_summary};
use crate::runtime::Machine;
use crate::{Activation, Algorithm, Conv2d, Convolution, Pass, Size};

fn for_each_workspace(layer: &Conv2d, check: impl Fn(usize, usize) -> bool) {
    for algorithm in [
        Algorithm::Auto,
        Algorithm::ImplicitGemm,
        Algorithm::Winograd8x8,
        Algorithm::Fourier8x8,
        Algorithm::Fourier16x16,
    ] {
        let convolution = Convolution::new(layer, algorithm, Activation::Identity).unwrap();
        for (context, pool) in
            contexts().flat_map(|context| [1, 2, 8, 64].map(|threads| (context, Threads(threads))))
        {
            let mut shared = Context::with_pool(&pool);
            shared.isa = context.isa;
            for pass in PASSES {
                let bytes = 4 * convolution.workspace_len(&shared, pass).unwrap();
                assert!(
                    check(bytes, pool.0),
                    "{algorithm:?} {pass:?} on {} threads of {:?}: {bytes} bytes",
                    pool.0,
                    context.isa
                );
            }
        }
    }
}

#[test]
fn the_workspace_is_bounded() {
    // The larger tensors have no address in 32 bits.
    for scale in [1, if usize::BITS < 64 { 4 } else { 10 }] {
        let image =
            Conv2d { input_size: Size { width: 1024 * scale, height: 1024 }, ..same(1, [64, 64], 1, 3) };
        for_each_workspace(&image, |bytes, threads| bytes <= threads * (16 << 20));
        for_each_workspace(&same(16 * scale, [1024, 1024], 13, 3), |bytes, _| bytes <= 64 << 20);
    }
}

#[test]
fn large_layers_split_evenly_over_sixteen_threads() {
    let pool = Threads(16);
    let context = Context::with_pool(&pool);
    for layer in [
        same(1, [256, 256], 56, 3),
        same(1, [512, 512], 14, 3),
        same(16, [512, 128], 28, 1),
        same(16, [64, 64], 56, 3),
    ] {
        for pass in PASSES {
            let (method, tasks, workers) = plan_summary(&auto(&layer), &context, pass).unwrap();
            assert!(
                workers >= 13 && 10 * tasks >= 8 * tasks.next_multiple_of(16),
                "{layer:?} {pass:?}: {tasks} tasks of {method}"
            );
        }
    }
}

/// Otherwise the planner prefers a slower method wherever a plane does not split into equal blocks.
#[test]
fn uneven_blocks_of_pixels_cost_what_they_hold() {
    const MAX_SPREAD: f64 = 1.04;
    for context in contexts() {
        let for_each_column = (24..=48).map(|width| {
            let layer = Conv2d { input_size: Size { width, height: 32 }, ..same(16, [512, 128], 1, 1) };
            let candidates = all_candidates(&auto(&layer), &context, Pass::Output);
            let gemm = &candidates.iter().find(|candidate| candidate.name == "gemm").unwrap().convolution;
            estimate(gemm, &context, Pass::Output)(Machine::new(context.isa).costs()) / width as f64
        });
        let (lowest, highest) = for_each_column.fold((f64::INFINITY, 0.0), |(lowest, highest), cycles| {
            (cycles.min(lowest), cycles.max(highest))
        });
        assert!(highest <= MAX_SPREAD * lowest, "{lowest} to {highest} cycles on {:?}", context.isa);
    }
}

#[test]
fn a_pool_that_drops_or_repeats_jobs_does_no_harm() {
    struct Careless;
    impl ThreadPool for Careless {
        fn threads(&self) -> usize {
            4
        }

        fn run(&self, _count: usize, job: &(dyn Fn(usize) + Sync)) {
            [1, 1, 9].into_iter().for_each(job);
        }
    }
    let mut values = vec![-4.0; 1 << 18];
    crate::relu(&Context::with_pool(&Careless), crate::Source::InPlace, &mut values, 0.5).unwrap();
    assert!(values.iter().all(|&value| value == -2.0));
}
