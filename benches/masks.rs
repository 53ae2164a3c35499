//! Times masked images and images with a NaN, which a transform's guard must mend, beside ordinary ones.

mod timing;
mod workload;

use nnpack::{Context, Conv, Layout, Pass};
use timing::compare;
use workload::{Tensors, runner};

/// Gives an input, from its column as a share of the width, and its index.
type Brush = fn(f32, usize, f32) -> f32;

const BRUSHES: [Brush; 4] = [
    |_, _, value| value,
    |across, _, value| if across > 0.51 { 0.0 } else { value },
    |across, _, value| if across > 0.51 { -1e9 } else { value },
    |_, index, value| if index == 1000 { f32::NAN } else { value },
];

fn main() {
    println!("time over an ordinary image's:       half zeros  half -1e9  one NaN");
    for (channels, side) in [(16, 208), (64, 56), (128, 28), (256, 14)] {
        for layout in [Layout::ChannelsFirst, Layout::ChannelsLast] {
            let layer =
                Conv::new(channels, channels, &[side; 2], &[3]).padding(&[1]).layout(layout).build().unwrap();
            let mut images = BRUSHES.map(|brush| {
                let mut tensors = Tensors::new(&layer);
                for (index, value) in tensors.input.iter_mut().enumerate() {
                    let pixel = if layout == Layout::ChannelsLast { index / channels } else { index };
                    *value = brush((pixel % side) as f32 / side as f32, index, *value);
                }
                tensors
            });
            let call = runner(&layer, Pass::PrecomputedOutput, &images[0]);
            let times = compare(images.len(), |index| call(&Context::default(), &mut images[index]));
            let [zeros, huge, nan] = [1, 2, 3].map(|index| times[index] / times[0]);
            let name = format!("{channels} channels of {side}x{side}, {layout:?}");
            println!("{name:40} {zeros:6.2} {huge:10.2} {nan:8.2}");
        }
    }
}
