//! Calls of the fully connected, pooling, ReLU and softmax functions.

use crate::abi::*;
use crate::{Case, Dice, first_fault, product, steps};
use nnpack::Size;
use std::ptr::null_mut;

/// Half number `index` of an array that is held as floats.
fn alternative_half(words: &[f32], index: usize) -> f64 {
    let bytes = words[index / 2].to_ne_bytes();
    let bits = u16::from_ne_bytes([bytes[index % 2 * 2], bytes[index % 2 * 2 + 1]]);
    let (exponent, fraction) = (i32::from(bits >> 10 & 31), f64::from(bits & 1023) / 1024.0);
    (fraction + f64::from(exponent.min(1)))
        * 2f64.powi(exponent.max(1) - 15)
        * if bits >> 15 == 1 { -1.0 } else { 1.0 }
}

pub fn fully_connected(dice: &mut Dice) -> Case {
    let function = dice.below(5);
    let (n, i, o) = (if function < 2 { 1 } else { dice.size(1, 20) }, dice.size(1, 70), dice.size(1, 40));
    let (x, w, y) = (product(&[n, i]), product(&[o, i]), product(&[n, o]));
    let [first, second, result] =
        [[x, w, y], [x, w.div_ceil(2), y], [x, w, y], [y, w, x], [x, y, w]][function];
    Case {
        description: format!("fully connected {function}: {n} of {i} to {o}"),
        fault: first_fault(&[(n == 0, 2), (i == 0, 4), (o == 0, 5)]),
        has_vast_side: x.max(w).max(y) > 1 << 55,
        operands: [first, second, 0],
        result,
        limit: 3e-6,
        // Halves with random bits have a root mean square of about 20 000.
        typical: ([i, i, i, o, n][function] as f64).sqrt() * if function == 1 { 1e4 } else { 1.0 / 3.0 },
        // SAFETY: the tensors come from `Case::check`.
        call: Box::new(move |[a, b, _], result| unsafe {
            match function {
                0 => nnp_fully_connected_inference(i, o, a, b, result, NULL),
                1 => nnp_fully_connected_inference_f16f32(i, o, a, b, result, NULL),
                2 => nnp_fully_connected_output(n, i, o, a, b, result, NULL, NULL),
                3 => nnp_fully_connected_input_gradient(n, i, o, a, b, result, NULL),
                _ => nnp_fully_connected_kernel_gradient(n, i, o, a, b, result, null_mut(), NULL),
            }
        }),
        reference: Box::new(move |[a, b, _]| {
            let mut sums = vec![0.0; result];
            for (sample, w) in (0..n).flat_map(|sample| (0..o * i).map(move |w| (sample, w))) {
                let (x, y) = (sample * i + w % i, sample * o + w / i);
                let [first, second, sum] = [[x, w, y], [y, w, x], [x, y, w]][function.saturating_sub(2)];
                sums[sum] += f64::from(a[first])
                    * if function == 1 { alternative_half(b, second) } else { b[second].into() };
            }
            sums
        }),
    }
}

pub fn activation(dice: &mut Dice) -> Case {
    let (function, n, c) = (dice.below(6), dice.size(1, 20), dice.size(1, 100));
    let positions = if function < 4 { 1 } else { dice.size(1, 9) };
    let len = product(&[n, c, positions]);
    Case {
        description: format!("activation {function}: {n} of {c} at {positions}"),
        fault: first_fault(&[(n == 0, 2), (c == 0, 3), (positions == 0, 10)]),
        has_vast_side: false,
        operands: [len, function % 2 * len, 0],
        result: len,
        limit: if function < 2 { 0.0 } else { 3e-6 },
        typical: 1.0,
        // SAFETY: the tensors come from `Case::check`.
        call: Box::new(move |[a, b, _], result| unsafe {
            match function {
                0 => nnp_relu_output(n, c, a, result, 0.5, NULL),
                1 => nnp_relu_input_gradient(n, c, a, b, result, 0.5, NULL),
                2 => nnp_softmax_output(n, c, a, result, NULL),
                3 => nnp_softmax_input_gradient(n, c, a, b, result, NULL),
                4 => nnp_softmax_axis_output(n, c, positions, a, result, NULL),
                _ => nnp_softmax_axis_input_gradient(n, c, positions, a, b, result, NULL),
            }
        }),
        reference: Box::new(move |[a, b, _]| {
            let (b, a) = (|at: usize| f64::from(*b.get(at).unwrap_or(&a[at])), |at: usize| f64::from(a[at]));
            let row = |at: usize| (at - at / positions % c * positions..).step_by(positions).take(c);
            let value = |at: usize| match function {
                0 | 1 => a(at) * if b(at).is_sign_negative() { 0.5 } else { 1.0 },
                2 | 4 => a(at).exp() / row(at).map(|at| a(at).exp()).sum::<f64>(),
                _ => b(at) * (a(at) - row(at).map(|at| a(at) * b(at)).sum::<f64>()),
            };
            (0..len).map(value).collect()
        }),
    }
}

/// For each axis: the input, the padding before it, the padded input, the window and the stride.
fn axes(layer: &Pooling2d) -> [[u128; 5]; 2] {
    let Pooling2d { input_size: image, input_padding: padding, pooling_size: window, stride, .. } = *layer;
    [
        [image.height, padding.top, padding.bottom, window.height, stride.height],
        [image.width, padding.left, padding.right, window.width, stride.width],
    ]
    .map(|axis| axis.map(|value| value as u128))
    .map(|[input, before, after, window, stride]| [input, before, before + input + after, window, stride])
}

/// The output, or with `grads` the gradient of the input.
fn pool(layer: &Pooling2d, [height, width]: [usize; 2], input: &[f32], grads: Option<&[f32]>) -> Vec<f64> {
    let (Size { height: rows, width: columns }, planes) =
        (layer.input_size, layer.batch_size * layer.channels);
    let (mut output, mut gradient) = (Vec::new(), vec![0.0; planes * rows * columns]);
    let inside = |axis: usize, output: usize| {
        let [input, before, _, window, stride] = axes(layer)[axis];
        let clip = |padded: u128| padded.saturating_sub(before).min(input) as usize;
        clip(output as u128 * stride)..clip(output as u128 * stride + window)
    };
    for at in 0..planes * height * width {
        let row =
            |y: usize| inside(1, at % width).map(move |x| (at / (height * width) * rows + y) * columns + x);
        let mut members: Vec<usize> = inside(0, at / width % height).flat_map(row).collect();
        if layer.kind % 3 == 0 {
            members = members
                .into_iter()
                .reduce(|best, next| if input[next] > input[best] { next } else { best })
                .into_iter()
                .collect();
        }
        let covered = |axis: usize, output: usize| {
            let [_, _, padded, window, stride] = axes(layer)[axis];
            window.min(padded.saturating_sub(output as u128 * stride)) as f64
        };
        let area = covered(0, at / width % height) * covered(1, at % width);
        let divisor = if layer.kind % 3 == 2 { area } else { members.len().max(1) as f64 };
        let sum: f64 =
            members.iter().map(|&member| input.get(member).map_or(0.0, |&value| f64::from(value))).sum();
        output.push(if layer.kind % 3 == 0 && members.is_empty() {
            f64::NEG_INFINITY
        } else {
            sum / divisor
        });
        members.iter().for_each(|&member| {
            gradient[member] += grads.map_or(0.0, |grads| f64::from(grads[at]) / divisor)
        });
    }
    if grads.is_some() { gradient } else { output }
}

pub fn pooling(dice: &mut Dice) -> Case {
    let function = dice.below(3);
    let (classic, (batch_size, channels)) = (function == 0, (dice.size(1, 3), dice.size(1, 10)));
    let (input_size, input_padding, pooling_size, stride) =
        (dice.sizes(24), dice.padding(2 - usize::from(classic)), dice.sizes(6), dice.sizes(2 + 2 * function));
    let layer = Pooling2d {
        batch_size,
        channels,
        input_size,
        input_padding,
        pooling_size,
        stride,
        kind: if classic { 0 } else { dice.enumerator(0, 6) },
    };
    let any = |fails: &dyn Fn([u128; 5]) -> bool| axes(&layer).into_iter().any(fails);
    let size = axes(&layer).map(|[input, before, padded, window, stride]| {
        let rounding = if classic || layer.kind >= 3 { stride.saturating_sub(1) } else { 0 };
        let count = steps(padded.saturating_sub(window) + rounding, stride as usize);
        count - usize::from(layer.kind >= 3 && (count - 1) as u128 * stride >= before + input)
    });
    let (inputs, outputs) = (
        product(&[batch_size, channels, input_size.height, input_size.width]),
        product(&[batch_size, channels, size[0], size[1]]),
    );
    Case {
        description: format!("pooling {function}: {layer:?}"),
        fault: first_fault(&[
            (!classic && batch_size == 0, 2),
            (!classic && channels == 0, 3),
            (any(&|[input, ..]| input == 0), 10),
            (any(&|[_, _, padded, window, _]| window == 0 || (!classic && window > padded)), 14),
            (any(&|[.., window, stride]| stride == 0 || (classic && stride > window)), 15),
            (
                classic
                    && any(&|[input, before, padded, window, _]| {
                        before.max(padded - input - before) >= window
                    }),
                12,
            ),
            (!(0..6).contains(&layer.kind), 18),
        ]),
        has_vast_side: any(&|[_, _, padded, ..]| padded > 1 << 55),
        operands: if function == 2 {
            [outputs, if layer.kind % 3 == 0 { inputs } else { 0 }, 0]
        } else {
            [inputs, 0, 0]
        },
        result: if function == 2 { inputs } else { outputs },
        limit: if layer.kind % 3 == 0 && function < 2 { 0.0 } else { 3e-6 },
        typical: 1.0,
        // SAFETY: the tensors come from `Case::check`.
        call: Box::new(move |[a, b, _], result| unsafe {
            match function {
                0 => nnp_max_pooling_output(
                    batch_size,
                    channels,
                    input_size,
                    input_padding,
                    pooling_size,
                    stride,
                    a,
                    result,
                    NULL,
                ),
                1 => nnp_pooling2d_output(&layer, a, result, NULL),
                _ => nnp_pooling2d_input_gradient(&layer, a, b, result, NULL),
            }
        }),
        reference: Box::new(move |[a, b, _]| {
            if function == 2 { pool(&layer, size, b, Some(a)) } else { pool(&layer, size, a, None) }
        }),
    }
}
