//! Loads, plans and runs any bytes. Seed it with `python python/tests/small_models.py fuzz/corpus/any_model`, and run
//! with: `RUSTC_BOOTSTRAP=1 cargo fuzz run any_model -- -max_total_time=1200 -timeout=20`
#![no_main]

use nnpack::{Context, ElementType, Input, Model, Output, Precision};

/// Enough elements for a tensor of each type.
struct Memory(Vec<f32>, Vec<i64>, Vec<i32>, Vec<u8>);

impl Memory {
    fn new(shape: &[usize]) -> Self {
        let values = || (0..shape.iter().product::<usize>()).map(|index| (index % 3) as u8);
        Self(
            values().map(Into::into).collect(),
            values().map(Into::into).collect(),
            values().map(Into::into).collect(),
            values().collect(),
        )
    }

    fn input(&self, element: ElementType) -> Input<'_> {
        match element {
            ElementType::F32 => self.0[..].into(),
            ElementType::I64 => self.1[..].into(),
            ElementType::I32 => self.2[..].into(),
            _ => self.3[..].into(),
        }
    }

    fn output(&mut self, element: ElementType) -> Output<'_> {
        match element {
            ElementType::F32 => (&mut self.0[..]).into(),
            ElementType::I64 => (&mut self.1[..]).into(),
            ElementType::I32 => (&mut self.2[..]).into(),
            _ => (&mut self.3[..]).into(),
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let precision = if bytes.len().is_multiple_of(2) { Precision::Full } else { Precision::Reduced };
    let (Ok(model), context) = (Model::parse(bytes, precision), Context::default()) else { return };
    for free in [5, 2] {
        let shapes: Vec<Vec<usize>> = model
            .inputs()
            .iter()
            .map(|info| info.shape.iter().map(|side| side.unwrap_or(free)).collect())
            .collect();
        let Ok(mut plan) = model.plan(&context, &shapes.iter().map(Vec::as_slice).collect::<Vec<_>>()) else {
            continue;
        };
        let [given, mut results] = [&shapes[..], plan.output_shapes()]
            .map(|shapes| shapes.iter().map(|shape| Memory::new(shape)).collect::<Vec<_>>());
        let inputs: Vec<Input> =
            given.iter().zip(model.inputs()).map(|(memory, info)| memory.input(info.element)).collect();
        let mut outputs: Vec<Output> = results
            .iter_mut()
            .zip(model.outputs())
            .map(|(memory, info)| memory.output(info.element))
            .collect();
        if let Err(error) = plan.run(&context, &inputs, &mut outputs) {
            assert!(error.to_string().contains("in the step"), "{error}");
        }
    }
});
