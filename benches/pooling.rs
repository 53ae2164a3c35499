//! Times pooling for each input, as a multiple of a 3×3 window's time on 64 planes of 56×56.

mod timing;

use nnpack::{Context, Padding, Pooling, Pooling2d, PoolingKind, Size};
use timing::{Aligned, compare};

/// Planes, their height and width, the window's height and width, and the stride. The first is the yardstick.
const LAYERS: [[usize; 6]; 16] = [
    [64, 56, 56, 3, 3, 1],
    [64, 56, 56, 3, 3, 2],
    [64, 56, 56, 5, 5, 1],
    [64, 56, 56, 7, 7, 1],
    [64, 56, 56, 13, 13, 1],
    [512, 20, 20, 13, 13, 1],
    [16, 128, 128, 31, 31, 1],
    [16, 128, 128, 64, 64, 1],
    [16, 128, 128, 32, 32, 4],
    [16, 128, 128, 16, 16, 16],
    [1, 1024, 1024, 3, 3, 1],
    [1, 1024, 1024, 64, 64, 1],
    [64, 4096, 1, 3, 1, 1],
    [64, 4096, 1, 64, 1, 1],
    [64, 4096, 1, 4, 1, 4],
    [1, 1, 262_144, 1, 101, 1],
];

fn main() {
    let context = Context::default();
    let mut columns = Vec::new();
    for (kind, is_gradient) in
        [PoolingKind::Max, PoolingKind::Average].into_iter().flat_map(|kind| [(kind, false), (kind, true)])
    {
        let mut cases = LAYERS.map(|[channels, height, width, rows, taps, stride]| {
            let [top, left] = [rows, taps].map(|side| side.saturating_sub(stride) / 2);
            let layer = Pooling2d {
                batch_size: 1,
                channels,
                input_size: Size { width, height },
                input_padding: Padding { top, bottom: top, left, right: left },
                pooling_size: Size { width: taps, height: rows },
                stride: Size::square(stride),
                kind,
            };
            let pooling = Pooling::new(&layer).unwrap();
            let (inputs, size) = (channels * height * width, pooling.output_size());
            (pooling, [inputs, inputs, channels * size.height * size.width].map(Aligned::random))
        });
        let seconds = compare(LAYERS.len(), |index| {
            let (pooling, [input, gradient, output]) = &mut cases[index];
            if is_gradient {
                pooling.input_gradient(&context, output, Some(input), gradient).unwrap();
            } else {
                pooling.output(&context, input, output).unwrap();
            }
        });
        let each = |index: usize| seconds[index] / cases[index].1[0].len() as f64;
        columns.push((0..LAYERS.len()).map(|index| each(index) / each(0)).collect::<Vec<_>>());
    }
    println!("{:44}     max  gradient  average  gradient", "");
    for (index, [planes, height, width, rows, taps, stride]) in LAYERS.into_iter().enumerate() {
        print!("{:44}", format!("{planes}×{height}×{width}, window {rows}×{taps}, stride {stride}"));
        columns.iter().for_each(|column| print!("{:9.2}", column[index]));
        println!();
    }
}
