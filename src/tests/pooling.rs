use super::*;
use crate::{Padding, Pooling, Pooling2d, PoolingKind, Size};

/// The output and the input's gradient, by the definition.
fn exact(layer: &Pooling2d, size: Size, input: &[f32], grads: &[f32]) -> (Vec<f64>, Vec<f64>) {
    let Pooling2d { input_size: image, input_padding: padding, pooling_size: window, stride, kind, .. } =
        *layer;
    let mut output = Vec::new();
    let mut gradient = vec![0.0; input.len()];
    for (index, &grad) in grads.iter().enumerate() {
        let plane = index / (size.height * size.width);
        let y = index / size.width % size.height;
        let x = index % size.width;
        let inside = |first: usize, len: usize, before: usize, side: usize| {
            (first..first + len).map(move |at| at.wrapping_sub(before)).filter(move |&at| at < side)
        };
        let members: Vec<usize> = inside(y * stride.height, window.height, padding.top, image.height)
            .flat_map(|row| {
                inside(x * stride.width, window.width, padding.left, image.width)
                    .map(move |column| (plane * image.height + row) * image.width + column)
            })
            .collect();
        if kind.is_max() {
            let beats = |next: f32, best: f32| !best.is_nan() && (next.is_nan() || next > best);
            let winner = members
                .into_iter()
                .reduce(|best, next| if beats(input[next], input[best]) { next } else { best });
            output.push(winner.map_or(f64::NEG_INFINITY, |at| input[at].into()));
            winner.into_iter().for_each(|at| gradient[at] += f64::from(grad));
        } else {
            let divisor = if matches!(kind, PoolingKind::Average | PoolingKind::AverageRoundedUp) {
                members.len().max(1)
            } else {
                window.width.min(padding.left + image.width + padding.right - x * stride.width)
                    * window.height.min(padding.top + image.height + padding.bottom - y * stride.height)
            } as f64;
            output.push(members.iter().map(|&at| f64::from(input[at])).sum::<f64>() / divisor);
            members.into_iter().for_each(|at| gradient[at] += f64::from(grad) / divisor);
        }
    }
    (output, gradient)
}

fn check(layer: &Pooling2d, pooling: &Pooling, size: Size) {
    assert_eq!(pooling.output_size(), size);
    let planes = layer.batch_size * layer.channels;
    let is_max = layer.kind.is_max();
    let mut input = uniform(planes * layer.input_size.width * layer.input_size.height, 1);
    let grads = uniform(planes * size.width * size.height, 2);
    if is_max {
        // Ties, NaN and −∞.
        input.iter_mut().for_each(|x| {
            *x = if *x > 0.98 {
                f32::NAN
            } else if *x < -0.8 {
                f32::NEG_INFINITY
            } else {
                (*x * 8.0).round() + 0.5
            }
        });
    }
    let (output, gradient) = exact(layer, size, &input, &grads);
    for context in contexts() {
        let y = on_any_threads(&context, |context| {
            filled(grads.len(), |result| pooling.output(context, &input, result))
        });
        let dx = on_any_threads(&context, |context| {
            filled(input.len(), |result| {
                pooling.input_gradient(context, &grads, is_max.then_some(&input), result)
            })
        });
        assert!(error(&y, &output) <= 1e-6 && error(&dx, &gradient) <= 3e-6, "{:?}", context.isa);
        if is_max {
            assert!(same_bits(&y, &output.iter().map(|&value| value as f32).collect::<Vec<_>>()));
        } else {
            assert_adjoint(&y, &grads, &input, &dx);
        }
    }
}

fn layers() -> impl Strategy<Value = Pooling2d> {
    let size = |largest: usize| (1..=largest, 1..=largest).prop_map(|(width, height)| Size { width, height });
    let kind =
        prop::sample::select(vec![PoolingKind::Max, PoolingKind::Average, PoolingKind::AverageWithPadding]);
    let usual = prop::sample::select(vec![(2, 2), (3, 1), (3, 2)])
        .prop_map(|(side, stride)| (Size::square(side), Size::square(stride)));
    let steps = prop_oneof![usual, (size(3), size(2)), (size(9), size(6))];
    (1..3usize, 1..20usize, size(70), [0..4usize, 0..4, 0..4, 0..4], steps, kind).prop_map(
        |(batch_size, channels, input_size, [top, right, bottom, left], (pooling_size, stride), kind)| {
            Pooling2d {
                batch_size,
                channels,
                input_size,
                input_padding: Padding { top, right, bottom, left },
                pooling_size,
                stride,
                kind,
            }
        },
    )
}

fn output_size(layer: &Pooling2d, divide: fn(usize, usize) -> usize) -> Size {
    let Pooling2d { input_size: image, input_padding: padding, pooling_size: window, stride, .. } = *layer;
    Size {
        width: divide(
            (padding.left + image.width + padding.right).saturating_sub(window.width),
            stride.width,
        ) + 1,
        height: divide(
            (padding.top + image.height + padding.bottom).saturating_sub(window.height),
            stride.height,
        ) + 1,
    }
}

#[test]
fn any_window_matches_the_reference() {
    for_random(150, layers(), |layer| {
        let Pooling2d { input_size: image, pooling_size: window, .. } = layer;
        let none = Padding::uniform(0);
        let fitting = Pooling2d {
            pooling_size: Size {
                width: window.width.min(image.width),
                height: window.height.min(image.height),
            },
            ..layer
        };
        for layer in [fitting, Pooling2d { pooling_size: image, input_padding: none, ..layer }] {
            check(&layer, &Pooling::new(&layer).unwrap(), output_size(&layer, |room, stride| room / stride));
        }
    });
}

#[test]
fn rounding_up_matches_the_reference() {
    for_random(150, layers(), |layer| {
        let Pooling2d { pooling_size: Size { width, height }, stride, .. } = layer;
        let Padding { top, right, bottom, left } = layer.input_padding;
        let input_padding =
            Padding { top: top % height, right: right % width, bottom: bottom % height, left: left % width };
        let stride = Size { width: stride.width.min(width), height: stride.height.min(height) };
        let layer = Pooling2d { stride, input_padding, kind: PoolingKind::Max, ..layer };
        check(&layer, &Pooling::rounding_up(&layer).unwrap(), output_size(&layer, usize::div_ceil));
    });
}

#[test]
fn the_rounded_up_kinds_match_the_reference() {
    use PoolingKind::*;
    for_random(150, layers(), |layer| {
        let Pooling2d { input_size: image, input_padding: padding, pooling_size: window, stride, .. } = layer;
        let kind = match layer.kind {
            Max => MaxRoundedUp,
            Average => AverageRoundedUp,
            _ => AverageWithPaddingRoundedUp,
        };
        let pooling_size =
            Size { width: window.width.min(image.width), height: window.height.min(image.height) };
        let layer = Pooling2d { kind, pooling_size, ..layer };
        let mut size = output_size(&layer, usize::div_ceil);
        size.width -= usize::from((size.width - 1) * stride.width >= padding.left + image.width);
        size.height -= usize::from((size.height - 1) * stride.height >= padding.top + image.height);
        check(&layer, &Pooling::new(&layer).unwrap(), size);
    });
}

fn square(side: usize, window: usize, stride: usize, padding: usize, kind: PoolingKind) -> Pooling2d {
    let [input_size, pooling_size, stride] = [side, window, stride].map(Size::square);
    Pooling2d {
        batch_size: 1,
        channels: 40,
        input_size,
        input_padding: Padding::uniform(padding),
        pooling_size,
        stride,
        kind,
    }
}

#[test]
fn what_hangs_beyond_the_padding_is_not_counted() {
    for [side, window, stride, padding] in [[4, 3, 2, 1], [9, 7, 3, 3], [6, 3, 2, 1]] {
        let layer = square(side, window, stride, padding, PoolingKind::AverageWithPaddingRoundedUp);
        let pooling = Pooling::new(&layer).unwrap();
        let [inputs, outputs] = pooling.lens();
        let averages =
            filled(outputs, |result| pooling.output(&Context::default(), &vec![1.0; inputs], result));
        assert_eq!(averages[outputs - 1], 0.5 * 0.5);
    }
}

#[test]
fn pooling_is_split_over_threads() {
    for layer in [square(20, 3, 2, 1, PoolingKind::Max), square(20, 5, 3, 1, PoolingKind::Average)] {
        let pooling = Pooling::new(&layer).unwrap();
        proving_splits(|| check(&layer, &pooling, pooling.output_size()));
    }
}

#[test]
fn large_windows_and_odd_planes_match_the_reference() {
    let size = |sides: [usize; 2]| Size { height: sides[0], width: sides[1] };
    let planes = prop::sample::select(vec![[70, 90], [1, 700], [700, 1], [300, 2], [20, 20], [9, 600]]);
    let strides = || prop_oneof![2 => Just(1usize), 1 => 1..8usize];
    let shapes = (planes, [1..40usize, 1..40], [strides(), strides()], [0..30usize, 0..30], layers());
    for_random(60, shapes, |(plane, window, stride, padding, layer)| {
        let [top, left] = [0, 1].map(|axis| padding[axis].min(plane[axis] - 1));
        let layer = Pooling2d {
            channels: layer.channels % 3 + 1,
            input_size: size(plane),
            input_padding: Padding { top, left, ..Padding::uniform(0) },
            pooling_size: size([0, 1].map(|axis| window[axis].min(plane[axis]))),
            stride: size(stride),
            ..layer
        };
        check(&layer, &Pooling::new(&layer).unwrap(), output_size(&layer, |room, stride| room / stride));
    });
}

#[test]
fn one_plane_is_split_over_threads() {
    for (height, width, window) in [(1, 17_000, 3), (17_000, 1, 20), (200, 60, 14)] {
        let layer = Pooling2d {
            channels: 1,
            input_size: Size { height, width },
            pooling_size: Size { height: window.min(height), width: window.min(width) },
            ..square(1, 1, 1, 0, PoolingKind::Max)
        };
        let pooling = Pooling::new(&layer).unwrap();
        proving_splits(|| check(&layer, &pooling, pooling.output_size()));
    }
}
