//! Small layers on many threads, for ThreadSanitizer: see `scripts/test-races`.

use super::any_case::AnyCase;
use super::any_convolution::small_layers;
use super::reference::PASSES;
use super::*;
use crate::layers::convolution::internals::all_candidates;
use crate::runtime::Subnormals;
use crate::simd::Dst;

#[test]
fn no_task_of_a_convolution_touches_what_another_writes() {
    let pool = Threads(8);
    let mut context = Context::with_pool(&pool);
    context.cycles_worth_a_thread = 1.0;
    for (layer, &isa) in
        small_layers().flat_map(|layer| Isa::PORTABLE.iter().map(move |isa| (layer.clone(), isa)))
    {
        context.isa = isa;
        // SiLU after a residual, which is a pass of its own over what a task has written.
        let case = AnyCase::new(layer, 25);
        for pass in PASSES {
            let (exact, scale) = case.exact(pass);
            for candidate in all_candidates(&case.build(pass), &context, pass) {
                assert!(
                    error_above(scale, &case.run(&candidate.convolution, &context, pass), &exact) <= 3e-5
                );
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
