//! Calls of the functions that take an `nnp_conv`, and of `nnp_function_output`.

use crate::abi::*;
use crate::definition::{Definition, Side, function};
use crate::{Case, Dice, first_fault};
use std::ffi::c_int;
use std::ptr::{null, null_mut};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pass {
    Output,
    Prepared,
    InputGradient,
    KernelGradient,
}

const TRANSPOSED: u32 = 1;

fn draw_function(dice: &mut Dice) -> (c_int, [f32; 2]) {
    let odd = [[f32::NAN, 1.0], [f32::INFINITY, 1.0], [1.0, 0.0], [0.0, f32::NAN]];
    (
        dice.enumerator(0, 7),
        if dice.rarely() { odd[dice.below(4)] } else { [[0.0, 6.0], [-0.5, 0.5]][dice.below(2)] },
    )
}

fn function_faults(number: c_int, [a, b]: [f32; 2]) -> [(bool, c_int); 2] {
    let is_ordered = a <= b;
    [(!(0..7).contains(&number), 14), ((number == 1 && !a.is_finite()) || (number == 2 && !is_ordered), 15)]
}

fn draw(dice: &mut Dice, pass: Pass) -> Conv {
    let rank = if dice.rarely() { 4 * dice.below(2) } else { 1 + dice.below(3) };
    let flags = dice.below(16) as u32 | if dice.rarely() { 32 } else { 0 };
    let groups = dice.size(1, 4);
    let mut channels = || dice.size(1, 6).wrapping_mul(if dice.rarely() { 1 } else { groups.max(1) });
    let (input_channels, output_channels) = (channels(), channels());
    let is_output = matches!(pass, Pass::Output | Pass::Prepared);
    let (function, parameters) = if is_output || dice.rarely() { draw_function(dice) } else { (0, [0.0; 2]) };
    let batch_size = dice.size(1, 2);
    let struct_size = size_of::<Conv>() - if dice.rarely() { 8 } else { 0 };
    let pads_output = flags & TRANSPOSED != 0 || dice.rarely();
    // Members beyond the rank hold what no layer could.
    let mut each = |least, most| {
        std::array::from_fn(|axis| if axis < rank { dice.size(least, most) } else { usize::MAX })
    };
    Conv {
        struct_size,
        rank,
        batch_size,
        input_channels,
        output_channels,
        groups,
        input_size: each(1, [40, 40, 12, 6, 6][rank]),
        kernel_size: each(1, 3),
        stride: each(1, 2),
        dilation: each(1, 2),
        padding_before: each(0, 2),
        padding_after: each(0, 2),
        output_padding: each(0, usize::from(pads_output)),
        flags,
        function,
        parameters,
    }
}

fn definition(layer: &Conv) -> Definition {
    let side = |axis: usize| Side {
        input: layer.input_size[axis],
        taps: layer.kernel_size[axis],
        stride: layer.stride[axis],
        dilation: layer.dilation[axis],
        padding: [layer.padding_before[axis], layer.padding_after[axis]],
        output_padding: layer.output_padding[axis],
    };
    Definition {
        batch: layer.batch_size,
        groups: layer.groups,
        inputs: layer.input_channels / layer.groups.max(1),
        outputs: layer.output_channels / layer.groups.max(1),
        sides: (0..layer.rank.min(3)).map(side).collect(),
        is_transposed: layer.flags & TRANSPOSED != 0,
        is_last: layer.flags & 2 != 0,
        has_last_kernel: layer.flags & 4 != 0,
    }
}

fn fault(layer: &Conv, definition: &Definition) -> Option<c_int> {
    let any = |is_wrong: &dyn Fn(&Side) -> bool| definition.sides.iter().any(is_wrong);
    let divides = layer.input_channels.is_multiple_of(layer.groups)
        && layer.output_channels.is_multiple_of(layer.groups);
    let [unknown, invalid] = function_faults(layer.function, layer.parameters);
    first_fault(&[
        (layer.struct_size != size_of::<Conv>() || !(1..=3).contains(&layer.rank) || layer.flags > 15, 18),
        (layer.batch_size == 0, 2),
        (layer.input_channels == 0, 4),
        (layer.output_channels == 0, 5),
        (any(&|side| side.input == 0), 10),
        (any(&|side| side.taps == 0 || side.stride == 0), 13),
        (
            !divides
                || any(&|side| side.dilation == 0 || (side.output_padding > 0 && !definition.is_transposed)),
            18,
        ),
        unknown,
        invalid,
        (any(&|side| definition.output_side(side) < 1), if definition.is_transposed { 12 } else { 13 }),
    ])
}

/// # Safety
/// Each pointer is NULL or has the length of its tensor.
unsafe fn call(
    layer: &Conv,
    pass: Pass,
    [a, b, bias]: [In; 3],
    result: Out,
    buffer: Out,
    size: *mut usize,
) -> c_int {
    // SAFETY: the caller vouches for the memory.
    unsafe {
        match pass {
            Pass::Output => nnp_conv_output(layer, a, b, bias, null(), result, buffer, size, NULL),
            Pass::InputGradient => nnp_conv_input_gradient(layer, a, b, result, buffer, size, NULL),
            Pass::KernelGradient => {
                nnp_conv_kernel_gradient(layer, a, b, result, null_mut(), buffer, size, NULL)
            }
            Pass::Prepared => {
                let mut prepared = null_mut();
                let mut status = nnp_prepared_conv_create(layer, b, bias, &mut prepared, NULL);
                assert_eq!(status == 0, !prepared.is_null());
                if status == 0 {
                    status = nnp_prepared_conv_output(
                        prepared,
                        layer.batch_size,
                        layer.input_size.as_ptr(),
                        a,
                        null(),
                        result,
                        NULL,
                    );
                }
                nnp_prepared_conv_destroy(prepared);
                status
            }
        }
    }
}

pub fn case(dice: &mut Dice) -> Case {
    let pass = [Pass::Output, Pass::Prepared, Pass::InputGradient, Pass::KernelGradient][dice.below(4)];
    let has_workspace = pass != Pass::Prepared && dice.below(2) == 1;
    let layer = draw(dice, pass);
    let definition = definition(&layer);
    let [input, kernel, output] = definition.lens();
    let (operands, result) = match pass {
        Pass::InputGradient => ([output, kernel, 0], input),
        Pass::KernelGradient => ([input, output, 0], kernel),
        _ => ([input, kernel, layer.output_channels], output),
    };
    const VAST: usize = 1 << 54;
    let is_vast = |side: &Side| {
        let extents = [
            side.input.saturating_mul(side.stride),
            side.taps.saturating_mul(side.dilation),
            side.output_padding,
        ];
        extents.into_iter().chain(side.padding).fold(0, usize::saturating_add) >= VAST
    };
    let has_vast_side = definition.sides.iter().any(is_vast) || input.max(kernel).max(output) >= VAST;
    let refuses_function = operands[2] == 0 && layer.function != 0;
    Case {
        description: format!("{pass:?} {layer:?}"),
        fault: fault(&layer, &definition).or(refuses_function.then_some(28)),
        has_vast_side,
        operands,
        result,
        limit: if layer.flags & 8 != 0 { 3e-6 } else { 3e-5 },
        typical: (operands[0].saturating_mul(operands[1]) as f64 / result.max(1) as f64).powf(0.25),
        call: Box::new(move |operands, result| {
            let mut size = 0;
            // SAFETY: the tensors come from `Case::check`, and the workspace has the size that is passed.
            unsafe {
                if !has_workspace
                    || call(&layer, pass, [null(); 3], null_mut(), null_mut(), &mut size) != 0
                    || result.is_null()
                {
                    return call(&layer, pass, operands, result, null_mut(), null_mut());
                }
                call(&layer, pass, operands, result, vec![f32::NAN; size / 4].as_mut_ptr(), &mut size)
            }
        }),
        reference: Box::new(move |[a, b, bias]| match pass {
            Pass::InputGradient => definition.sums([None, Some(b), Some(a)]),
            Pass::KernelGradient => definition.sums([Some(a), None, Some(b)]),
            _ => {
                let finish = |(index, sum): (usize, f64)| {
                    function(
                        layer.function as usize,
                        layer.parameters,
                        sum + f64::from(bias[definition.channel_of(index)]),
                    )
                };
                definition.sums([Some(a), Some(b), None]).into_iter().enumerate().map(finish).collect()
            }
        }),
    }
}

pub fn function_case(dice: &mut Dice) -> Case {
    let ((number, parameters), count) = (draw_function(dice), dice.size(0, 200));
    Case {
        description: format!("function {number} {parameters:?} of {count}"),
        fault: first_fault(&function_faults(number, parameters)),
        has_vast_side: false,
        operands: [count, 0, 0],
        result: count,
        limit: 1e-6,
        typical: 1.0,
        // SAFETY: the tensors come from `Case::check`.
        call: Box::new(move |[input, ..], output| unsafe {
            nnp_function_output(number, parameters.as_ptr(), count, input, output, NULL)
        }),
        reference: Box::new(move |[input, ..]| {
            input.iter().map(|&x| function(number as usize, parameters, x.into())).collect()
        }),
    }
}
