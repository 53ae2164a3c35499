//! A layer with its tensors, ready to be timed.

use crate::timing::Aligned;
use nnpack::{Context, ConvLayer, Pass};

pub struct Tensors {
    pub input: Aligned,
    pub kernel: Aligned,
    pub bias: Aligned,
    pub output: Aligned,
}

impl Tensors {
    pub fn new(layer: &ConvLayer) -> Self {
        let lens = layer.lens();
        let [input, kernel, bias, output] =
            [lens.input, lens.kernel, lens.bias, lens.output].map(Aligned::random);
        Self { input, kernel, bias, output }
    }
}

/// Runs one pass. [`Pass::PrecomputedOutput`] stands for the prepared layer.
pub fn runner<'a>(
    layer: &'a ConvLayer,
    pass: Pass,
    tensors: &Tensors,
) -> impl Fn(&Context, &mut Tensors) + use<'a> {
    let prepare = || layer.prepare(&Context::default(), &tensors.kernel, Some(&tensors.bias)).unwrap();
    let prepared = (pass == Pass::PrecomputedOutput).then(prepare);
    move |context, Tensors { input, kernel, bias, output }| {
        match (pass, &prepared) {
            (_, Some(prepared)) => prepared.output(context, input, None, output),
            (Pass::InputGradient, _) => layer.input_gradient(context, output, kernel, input),
            (Pass::KernelGradient, _) => layer.kernel_gradient(context, input, output, kernel, None),
            _ => layer.output(context, input, kernel, Some(bias), None, output),
        }
        .unwrap();
    }
}
