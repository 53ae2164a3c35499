//! What a call costs besides its arithmetic, and how the cost grows with the work.

mod timing;

use half::{bf16, f16};
use nnpack::{
    Activation, Algorithm, Context, Conv2d, Convolution, Element, Kernel, Padding, Pass, Prelu, Size,
};
use timing::{Aligned, compare};

/// A 3×3 convolution with its tensors.
struct Layer {
    convolution: Convolution,
    input: Aligned,
    kernel: Aligned,
    output: Aligned,
    workspace: Option<Aligned>,
}

impl Layer {
    fn new(batch_size: usize, channels: usize, width: usize, height: usize) -> Self {
        let plain = Conv2d::new(channels, channels, Size { width, height }, Size::square(3));
        let layer = Conv2d { batch_size, input_padding: Padding::uniform(1), ..plain };
        let convolution = Convolution::new(&layer, Algorithm::Auto, Activation::Identity).unwrap();
        let workspace = convolution.workspace_len(&Context::default(), Pass::Output).unwrap();
        let [input, output] = [batch_size * channels * width * height; 2].map(Aligned::random);
        Self {
            convolution,
            input,
            kernel: Aligned::random(channels * channels * 9),
            output,
            workspace: Some(Aligned::random(workspace)),
        }
    }

    fn run(&mut self) {
        let Self { convolution, input, kernel, output, workspace } = self;
        convolution
            .output(&Context::default(), input, Kernel::Raw(kernel), None, output, workspace.as_deref_mut())
            .unwrap();
    }
}

/// Prints the second layer's time for each output over the first's.
fn ratio(label: &str, mut layers: [Layer; 2]) {
    let times = compare(2, |index| layers[index].run());
    let [first, second] = [0, 1].map(|index| times[index] / layers[index].output.len() as f64);
    println!("{label:52} {:6.2} x", second / first);
}

fn prelu_rate<T: Element>(name: &str, value: T) {
    let (shape, len) = ([8, 64, 28, 28], 8 * 64 * 28 * 28);
    let (layer, input, mut output) =
        (Prelu::new(&shape, &[1, 64, 1, 1]).unwrap(), vec![value; len], vec![value; len]);
    let seconds =
        compare(1, |_| layer.output(&Context::default(), &input, &[0.25; 64], &mut output).unwrap())[0];
    println!("{:52} {:6.2} elements/ns", format!("PReLU on {name}"), len as f64 / seconds / 1e9);
}

fn main() {
    for (channels, side) in [(1, 4), (4, 4)] {
        let mut tiny = Layer::new(1, channels, side, side);
        println!(
            "{:52} {:6.2} us",
            format!("{channels} to {channels} channels on {side}x{side}"),
            compare(1, |_| tiny.run())[0] * 1e6
        );
    }
    for (channels, side) in [(16, 28), (64, 56), (256, 14)] {
        let (name, layer) = (format!("{channels} channels on {side}x{side}"), |batch, widths| {
            Layer::new(batch, channels, side * widths, side)
        });
        ratio(&format!("{name}: no workspace"), [layer(1, 1), Layer { workspace: None, ..layer(1, 1) }]);
        let mut subnormal = layer(1, 1);
        subnormal.input.iter_mut().for_each(|value| *value *= 1e-39);
        ratio(&format!("{name}: subnormal inputs"), [layer(1, 1), subnormal]);
        ratio(&format!("{name}: batch 40 against 4"), [layer(4, 1), layer(40, 1)]);
        ratio(&format!("{name}: ten times the area"), [layer(1, 1), layer(1, 10)]);
    }
    prelu_rate("f32", -3f32);
    prelu_rate("f16", f16::from_f32(-3.0));
    prelu_rate("bf16", bf16::from_f32(-3.0));
    prelu_rate("i32", -3i32);
    prelu_rate("i8", -3i8);
    prelu_rate("u8", 3u8);
}
