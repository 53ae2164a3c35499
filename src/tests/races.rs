//! Small layers on many threads, for ThreadSanitizer: see `scripts/test-races`.

use super::convolution::{auto, same};
use super::reference::{Case, PASSES};
use super::*;
use crate::layers::convolution::internals::all_candidates;
use crate::runtime::Subnormals;
use crate::simd::Dst;
use crate::{Conv2d, Size};

#[test]
fn no_task_of_a_convolution_touches_what_another_writes() {
    let pool = Threads(8);
    let mut context = Context::with_pool(&pool);
    context.cycles_worth_a_thread = 1.0;
    // The sanitizer cannot see masked loads and stores, and this set has none.
    context.isa = Isa::SCALAR;
    let depthwise = Conv2d { groups: 9, ..same(2, [9, 9], 9, 3) };
    let strided = |layer| Conv2d { stride: Size::square(2), ..layer };
    for layer in [
        same(2, [3, 18], 7, 3),
        same(2, [9, 18], 7, 1),
        strided(same(2, [3, 5], 9, 3)),
        depthwise,
        strided(depthwise),
    ] {
        let case = Case::new(layer, -1.0);
        for pass in PASSES {
            let exact = case.exact(pass);
            for candidate in all_candidates(&auto(&layer), &context, pass) {
                assert!(error(&case.run(&candidate.convolution, &context, pass), &exact) <= 3e-5);
            }
        }
    }
}

#[test]
#[ignore = "a planted race, which scripts/test-races expects the sanitizer to report"]
fn planted_overlap() {
    let pool = Threads(2);
    let mut values = [0.0; 3];
    let shared = Dst::new(&mut values);
    Context::with_pool(&pool).crew(2, Subnormals::Keep).run(2, &|_, task| shared.part(task, 2).fill(1.0));
    assert_eq!(values, [1.0; 3]);
}
