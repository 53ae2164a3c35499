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

/// A helper that is not needed for a while sleeps, and must wake for the next job and for the end.
#[test]
#[cfg(target_os = "linux")]
fn a_team_s_helpers_sleep_and_wake() {
    use std::sync::Barrier;
    use std::time::Duration;
    const THREADS: usize = 3;
    let pool = Threads(THREADS);
    Context::with_pool(&pool).as_team(true, &|context| {
        for _ in 0..2 {
            // A cell for each, because the sanitizer cannot see into the standard library's locks.
            let tasks = [const { std::sync::OnceLock::new() }; THREADS];
            let all_here = Barrier::new(THREADS);
            context.crew(THREADS, Subnormals::Keep).run(THREADS, &|_, task| {
                all_here.wait();
                tasks[task].get_or_init(|| std::fs::canonicalize("/proc/thread-self").unwrap());
            });
            // An emulator's threads are not those of the system.
            for task in tasks[1..].iter().map(|task| task.get().unwrap()).filter(|_| !is_emulated()) {
                let is_asleep = || std::fs::read_to_string(task.join("status")).unwrap().contains("sleeping");
                let pause = |_| std::thread::sleep(Duration::from_millis(10));
                assert!((0..1000).map(pause).any(|()| is_asleep()));
            }
        }
    });
}

#[test]
#[cfg(all(feature = "onnx", not(target_family = "wasm")))]
fn a_runner_reuses_its_memory_on_many_threads() {
    let model =
        crate::Model::parse(include_bytes!("../../examples/shapes.onnx"), crate::Precision::Full).unwrap();
    on_any_threads(&Context::default(), |context| {
        let mut runner = model.runner();
        let mut scores = |side: usize| {
            let image = uniform(side * side, 1);
            let outputs =
                runner.run(context, &[crate::Input::from(&image[..]).with_shape(&[1, 1, side, side])]);
            outputs.unwrap()[0].as_slice::<f32>().unwrap().to_vec()
        };
        [scores(12), scores(20), scores(12)].concat()
    });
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
