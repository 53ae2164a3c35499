//! What channels-last, volumes, transposed layers, fusion and preparing cost beside a plain layer, on one thread.

mod timing;
mod workload;

use nnpack::{
    Algorithm, Context, Conv, Conv2d, Convolution, Function, Kernel, Layout, Padding, Pass, Size, Source,
};
use timing::{Aligned, compare};
use workload::{Tensors, runner};

/// The first one's time over the second's.
fn ratio(contenders: [(Conv, Pass); 2]) -> f64 {
    let layers = contenders.map(|(conv, _)| conv.build().unwrap());
    let mut tensors = layers.each_ref().map(Tensors::new);
    let calls = [0, 1].map(|index| runner(&layers[index], contenders[index].1, &tensors[index]));
    let times = compare(2, |index| calls[index](&Context::default(), &mut tensors[index]));
    times[0] / times[1]
}

fn channels_last() {
    let mut logarithms = Vec::new();
    for line in include_str!("race/layers.txt").lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        let numbers: Vec<usize> = words.iter().filter_map(|word| word.parse().ok()).collect();
        let [batch, inputs, outputs, height, width, taps @ (1 | 3), stride, padding] = numbers[..] else {
            continue;
        };
        let planar = Conv::new(inputs, outputs, &[height, width], &[taps])
            .batch_size(batch)
            .stride(&[stride])
            .padding(&[padding]);
        let last = planar.layout(Layout::ChannelsLast).kernel_layout(Layout::ChannelsLast);
        for operation in words[1].split(',') {
            let pass = match operation {
                "compute" | "forward" => Pass::Output,
                "reuse" => Pass::PrecomputedOutput,
                "dgrad" => Pass::InputGradient,
                "wgrad" => Pass::KernelGradient,
                _ => continue,
            };
            let ratio = ratio([(last, pass), (planar, pass)]);
            println!("  {operation}/{}: {ratio:.2}", words[0]);
            logarithms.push(ratio.ln());
        }
    }
    let mean = (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
    println!("channels-last over planar, as a geometric mean: {mean:.2}");
}

fn fusion(layout: Layout) {
    let conv = Conv::new(96, 576, &[14, 14], &[1]).layout(layout);
    let (plain, fused) = (conv.build().unwrap(), conv.function(Function::Silu).build().unwrap());
    let Tensors { input, kernel, bias, mut output } = Tensors::new(&plain);
    let (residual, context) = (Aligned::random(output.len()), Context::default());
    let times = compare(3, |index| {
        let (layer, fused_residual) = if index == 0 { (&fused, Some(&residual[..])) } else { (&plain, None) };
        layer.output(&context, &input, &kernel, Some(&bias), fused_residual, &mut output).unwrap();
        if index == 2 {
            output.iter_mut().zip(residual.iter()).for_each(|(sum, term)| *sum += term);
            Function::Silu.output(&context, Source::InPlace, &mut output).unwrap();
        }
    });
    println!(
        "fused, {layout:?}: {:.2} of the plain layer, {:.2} of that and two passes",
        times[0] / times[1],
        times[0] / times[2]
    );
}

/// The raw call plans each time, as one from C does.
fn tiny_prepared() {
    let context = Context::default();
    let layer = Conv::new(1, 1, &[4, 4], &[3]).padding(&[1]).build().unwrap();
    let Tensors { input, kernel, mut output, .. } = Tensors::new(&layer);
    let prepared = layer.prepare(&context, &kernel, None).unwrap();
    let raw =
        Conv2d { input_padding: Padding::uniform(1), ..Conv2d::new(1, 1, Size::square(4), Size::square(3)) };
    let raw = Convolution::new(&raw, Algorithm::Auto, Default::default()).unwrap();
    let times = compare(2, |index| match index {
        0 => prepared.output(&context, &input, None, &mut output).unwrap(),
        _ => raw.output(&context, &input, Kernel::Raw(&kernel), None, &mut output, None).unwrap(),
    });
    println!(
        "prepared over raw on 4x4: {:.2} ({:.0} and {:.0} ns)",
        times[0] / times[1],
        times[0] * 1e9,
        times[1] * 1e9
    );
}

fn main() {
    channels_last();
    let same = |size: &[usize]| (Conv::new(32, 32, size, &[3]).padding(&[1]), Pass::Output);
    let multiply_adds = 32.0 * 3.0;
    println!(
        "a volume's multiply-add over an image's: {:.2}",
        ratio([same(&[32, 48, 48]), same(&[48, 48])]) / multiply_adds
    );
    for (inputs, outputs, side, taps, padding) in [(128, 64, 56, 2, 0), (256, 128, 16, 4, 1)] {
        let halving = |conv: Conv| conv.stride(&[2]).padding(&[padding]);
        let transposed = halving(Conv::new(inputs, outputs, &[side; 2], &[taps])).transposed(&[0]);
        let mirrored = halving(Conv::new(outputs, inputs, &[2 * side; 2], &[taps]));
        let ratio = ratio([(transposed, Pass::Output), (mirrored, Pass::InputGradient)]);
        println!("transposed {taps}x{taps} over the mirrored input gradient: {ratio:.2}");
    }
    fusion(Layout::ChannelsFirst);
    fusion(Layout::ChannelsLast);
    tiny_prepared();
}
