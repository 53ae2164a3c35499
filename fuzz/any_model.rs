//! Loads, plans and runs any bytes. Seed it with `python python/tests/small_models.py fuzz/corpus/any_model`, and run
//! with: `RUSTC_BOOTSTRAP=1 cargo fuzz run any_model -- -max_total_time=1200 -timeout=20`
#![no_main]

use nnpack::{Context, ElementType, Input, Model, Precision, TensorInfo};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// An endless loop is no fault, so a run is cancelled after this many steps.
const MAX_STEPS: usize = 2000;
const MAX_INPUT_BYTES: usize = 1 << 20;

/// Zeros, ones and twos.
fn elements(info: &TensorInfo, shape: &[usize]) -> Option<Vec<u8>> {
    let size = info.element.size();
    let len = shape
        .iter()
        .try_fold(size, |len, &side| len.checked_mul(side))
        .filter(|&len| len <= MAX_INPUT_BYTES)?;
    let element = |index: usize| match info.element {
        ElementType::F32 => u64::from(((index % 3) as f32).to_bits()),
        ElementType::Bool => index as u64 % 2,
        _ => index as u64 % 3,
    };
    Some((0..len / size).flat_map(|index| element(index).to_le_bytes().into_iter().take(size)).collect())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let precision = if bytes.len().is_multiple_of(2) { Precision::Full } else { Precision::Reduced };
    let Ok(model) = Model::parse(bytes, precision) else { return };
    let context = Context::default();
    let mut runner = model.runner();
    for free in [5, 2, 0, 1] {
        let shape = |info: &TensorInfo| info.shape.iter().map(|side| side.unwrap_or(free)).collect();
        let shapes: Vec<Vec<usize>> = model.inputs().iter().map(shape).collect();
        let memory = model.inputs().iter().zip(&shapes).map(|(info, shape)| elements(info, shape));
        let Some(memory) = memory.collect::<Option<Vec<_>>>() else { continue };
        let inputs: Vec<Input> = (model.inputs().iter().zip(&memory).zip(&shapes))
            .map(|((info, bytes), shape)| Input::from_bytes(info.element, bytes).with_shape(shape))
            .collect();
        let steps = AtomicUsize::new(0);
        let outputs = runner.run_until(&context, &inputs, &|| steps.fetch_add(1, Relaxed) > MAX_STEPS, None);
        let plan = model.plan(&context, &shapes.iter().map(Vec::as_slice).collect::<Vec<_>>());
        if let (Ok(outputs), Ok(plan)) = (outputs, plan) {
            assert!(outputs.iter().map(|output| output.shape()).eq(plan.output_shapes()));
        }
    }
});
