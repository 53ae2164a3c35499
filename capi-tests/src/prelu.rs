//! Calls of the PReLU functions on floats. The other types share their validation.

use crate::abi::*;
use crate::{Case, Dice, first_fault, product};
use std::ptr::null_mut;

pub fn case(dice: &mut Dice) -> Case {
    // The output, the input's gradient or the slope's.
    let (function, rank) = (dice.below(3), dice.size(1, 8));
    let datatype = if dice.rarely() { [-1, 6, 7, 8][dice.below(4)] } else { 0 };
    let shape: Vec<usize> = (0..rank.min(9)).map(|_| dice.size(1, 40 / rank.min(4).pow(2).min(12))).collect();
    let slope_shape: Vec<usize> = shape
        .iter()
        .map(|&side| if dice.rarely() { dice.size(0, 3) } else { [1, side][dice.below(2)] })
        .collect();
    let (len, slopes, shapes) =
        (product(&shape), product(&slope_shape), (shape.clone(), slope_shape.clone()));
    Case {
        description: format!("prelu {function}: type {datatype}, rank {rank}, {shape:?} by {slope_shape:?}"),
        fault: first_fault(&[
            (datatype != 0 || !(1..=8).contains(&rank), 18),
            (shape.contains(&0), 10),
            (shape.iter().zip(&slope_shape).any(|(side, slope_side)| ![1, *side].contains(slope_side)), 18),
        ]),
        has_vast_side: false,
        operands: [len, slopes, if function > 0 { len } else { 0 }],
        result: if function == 2 { slopes } else { len },
        limit: 1e-6,
        // The slope's limit is relative to the sum of its terms' magnitudes, which average an eighth.
        typical: if function == 2 { len as f64 / slopes as f64 / 8.0 } else { 1.0 },
        // SAFETY: the tensors come from `Case::check`, and the shapes are only read up to a valid rank.
        call: Box::new(move |[x, slope, grads], result| unsafe {
            let (shape, slope_shape) = (shapes.0.as_ptr(), shapes.1.as_ptr());
            match function {
                0 => nnp_prelu_output(datatype, rank, shape, slope_shape, x, slope, result, NULL),
                1 => nnp_prelu_gradient(
                    datatype,
                    rank,
                    shape,
                    slope_shape,
                    grads,
                    x,
                    slope,
                    result,
                    null_mut(),
                    NULL,
                ),
                _ => nnp_prelu_gradient(
                    datatype,
                    rank,
                    shape,
                    slope_shape,
                    grads,
                    x,
                    slope,
                    null_mut(),
                    result,
                    NULL,
                ),
            }
        }),
        reference: Box::new(move |[x, slope, grads]| {
            let (mut scaled, mut sums) = (Vec::new(), vec![0.0; slopes]);
            for at in 0..len {
                let (owner, ..) = shape.iter().zip(&slope_shape).rev().fold(
                    (0, 1, at),
                    |(owner, stride, rest), (side, slope_side)| {
                        (owner + rest % side % slope_side * stride, stride * slope_side, rest / side)
                    },
                );
                let value = f64::from(*grads.get(at).unwrap_or(&x[at]));
                scaled.push(if x[at] > 0.0 { value } else { value * f64::from(slope[owner]) });
                sums[owner] += f64::from(x[at].min(0.0)) * value;
            }
            if function == 2 { sums } else { scaled }
        }),
    }
}
