//! Calls of the seven convolution functions.

use crate::abi::*;
use crate::{Case, Dice, first_fault, product, steps};
use nnpack::{Conv2d, Size};
use std::ffi::c_int;
use std::ptr::{null, null_mut};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pass {
    Output,
    Inference,
    InputGradient,
    KernelGradient,
}

#[derive(Clone, Copy, Debug)]
struct Arguments {
    pass: Pass,
    /// Through `nnp_conv2d_*`.
    general: bool,
    layer: Conv2d,
    algorithm: c_int,
    /// 3 precomputes first.
    strategy: c_int,
    activation: c_int,
    slope: Option<f32>,
    has_workspace: bool,
}

fn draw(dice: &mut Dice) -> Arguments {
    let (general, one) = (dice.below(2) == 1, Size::square(1));
    let pass = [Pass::Inference, Pass::InputGradient, Pass::KernelGradient, Pass::Output]
        [dice.below(if general { 3 } else { 4 })];
    let (groups, kernel) = (if general { dice.size(1, 3) } else { 1 }, dice.sizes(6));
    let channels = |dice: &mut Dice| {
        let most = [1, 5, 24][dice.below(3)];
        dice.size(1, most).wrapping_mul(if dice.rarely() { 1 } else { groups.max(1) })
    };
    let layer = Conv2d {
        batch_size: if general || pass != Pass::Inference { dice.size(1, 3) } else { 1 },
        input_channels: channels(dice),
        output_channels: channels(dice),
        groups,
        input_size: dice.sizes(20),
        input_padding: dice.padding(if general { 3 } else { 1 }),
        kernel_size: [kernel, Size::square(3)][dice.below(2)],
        stride: if (general || pass == Pass::Inference) && dice.below(2) == 1 { dice.sizes(3) } else { one },
        dilation: if general && dice.below(3) == 1 { dice.sizes(3) } else { one },
    };
    let is_forward = matches!(pass, Pass::Output | Pass::Inference);
    let activation = if is_forward || (!general && dice.rarely()) { dice.enumerator(0, 2) } else { 0 };
    let odd_slope = (is_forward || !general) && dice.rarely();
    Arguments {
        pass,
        general,
        layer,
        algorithm: if general { 0 } else { dice.enumerator(0, 7) },
        strategy: if pass == Pass::Inference {
            [1, 3, 1, 3, 0, 4][dice.below(if dice.0.len().is_multiple_of(8) { 6 } else { 4 })]
        } else {
            1
        },
        activation,
        slope: if odd_slope {
            Some([-1.0, f32::NAN, f32::INFINITY, 0.5][dice.below(4)])
        } else {
            (activation == 1 && dice.below(2) == 1).then_some(0.25)
        },
        has_workspace: dice.below(2) == 1,
    }
}

/// For each axis: the input, the padding before it, the padded input, the taps, the stride, the dilation.
fn axes(layer: &Conv2d) -> [[u128; 6]; 2] {
    let Conv2d { input_size: image, input_padding: padding, kernel_size: kernel, stride, dilation, .. } =
        *layer;
    [
        [image.height, padding.top, padding.bottom, kernel.height, stride.height, dilation.height],
        [image.width, padding.left, padding.right, kernel.width, stride.width, dilation.width],
    ]
    .map(|axis| {
        let [input, before, after, taps, stride, dilation] = axis.map(|value| value as u128);
        [input, before, before + input + after, taps, stride, dilation]
    })
}

/// How far the kernel can move along each axis, if it fits.
fn room(layer: &Conv2d) -> [Option<u128>; 2] {
    axes(layer)
        .map(|[_, _, padded, taps, _, dilation]| padded.checked_sub(taps.saturating_sub(1) * dilation + 1))
}

fn output_size(layer: &Conv2d) -> [usize; 2] {
    let [height, width] = room(layer).map(Option::unwrap_or_default);
    [steps(height, layer.stride.height), steps(width, layer.stride.width)]
}

fn fault(arguments: &Arguments) -> Option<c_int> {
    let Arguments { pass, general, layer, algorithm, strategy, activation, slope, .. } = *arguments;
    let Conv2d {
        input_size: image,
        input_padding: padding,
        kernel_size: kernel,
        stride,
        dilation,
        groups,
        ..
    } = layer;
    let (has_zero, one) = (|size: Size| size.width == 0 || size.height == 0, Size::square(1));
    let algorithm_runs = match algorithm {
        1 | 2 => stride == one && kernel.width.max(kernel.height) <= 8 * algorithm as usize,
        3 | 6 => kernel == Size::square(3) && (stride == one || stride == Size::square(2)),
        5 => kernel == one && stride == one,
        _ => true,
    };
    first_fault(&[
        (layer.batch_size == 0, 2),
        (layer.input_channels == 0, 4),
        (layer.output_channels == 0, 5),
        (has_zero(image), 10),
        (
            !general
                && (padding.top.max(padding.bottom) >= kernel.height
                    || padding.left.max(padding.right) >= kernel.width),
            12,
        ),
        (has_zero(kernel) || has_zero(stride), 13),
        (
            has_zero(dilation)
                || !layer.input_channels.is_multiple_of(groups)
                || !layer.output_channels.is_multiple_of(groups),
            18,
        ),
        (!(0..2).contains(&activation), 14),
        (slope.is_some_and(|slope| activation == 0 || slope < 0.0 || !slope.is_finite()), 15),
        (activation == 1 && matches!(pass, Pass::InputGradient | Pass::KernelGradient), 28),
        (!(0..7).contains(&algorithm), 16),
        (!algorithm_runs, 26),
        (!(1..4).contains(&strategy), 17),
        (room(&layer).contains(&None), 13),
    ])
}

impl Arguments {
    /// # Safety
    /// Each pointer is NULL or has the length of its tensor.
    unsafe fn call(
        &self,
        strategy: c_int,
        [a, b, bias]: [In; 3],
        result: Out,
        (buffer, size): (Out, *mut usize),
    ) -> c_int {
        let Self {
            layer: ref l @ Conv2d { batch_size: n, input_channels: i, output_channels: o, .. },
            algorithm,
            activation,
            ..
        } = *self;
        let (image, padding, kernel, slope) = (
            l.input_size,
            l.input_padding,
            l.kernel_size,
            self.slope.as_ref().map_or(null(), std::ptr::from_ref),
        );
        // SAFETY: the caller vouches for the memory.
        unsafe {
            match (self.general, self.pass) {
                (true, Pass::InputGradient) => nnp_conv2d_input_gradient(l, a, b, result, buffer, size, NULL),
                (true, Pass::KernelGradient) => {
                    nnp_conv2d_kernel_gradient(l, a, b, result, null_mut(), buffer, size, NULL)
                }
                (true, _) => {
                    nnp_conv2d_output(l, strategy, a, b, bias, result, buffer, size, activation, slope, NULL)
                }
                (_, Pass::Output) => nnp_convolution_output(
                    algorithm, n, i, o, image, padding, kernel, a, b, bias, result, buffer, size, activation,
                    slope, NULL, NULL,
                ),
                (_, Pass::Inference) => nnp_convolution_inference(
                    algorithm, strategy, i, o, image, padding, kernel, l.stride, a, b, bias, result, buffer,
                    size, activation, slope, NULL, NULL,
                ),
                (_, Pass::InputGradient) => nnp_convolution_input_gradient(
                    algorithm, n, i, o, image, padding, kernel, a, b, result, buffer, size, activation,
                    slope, NULL, NULL,
                ),
                (_, Pass::KernelGradient) => nnp_convolution_kernel_gradient(
                    algorithm, n, i, o, image, padding, kernel, a, b, result, buffer, size, activation,
                    slope, NULL, NULL,
                ),
            }
        }
    }

    /// Asks for the size of the workspace, allocates it if the tensors are real, and makes the call.
    fn call_with_workspace(&self, strategy: c_int, operands: [In; 3], result: Out) -> (c_int, Vec<f32>) {
        let mut size = 0;
        // SAFETY: the tensors come from `Case::check`, and the workspace has the size that is passed.
        unsafe {
            if self.call(strategy, operands, result, (null_mut(), &raw mut size)) != 0 || result.is_null() {
                return (self.call(strategy, operands, result, (null_mut(), null_mut())), Vec::new());
            }
            let mut workspace = vec![f32::NAN; size / 4];
            (self.call(strategy, operands, result, (workspace.as_mut_ptr(), &raw mut size)), workspace)
        }
    }

    fn run(&self, mut operands: [In; 3], result: Out) -> c_int {
        let precomputed =
            (self.strategy == 3 && !result.is_null()).then(|| self.call_with_workspace(2, operands, result));
        if let Some((0, kernel)) = &precomputed {
            operands[1] = kernel.as_ptr();
        }
        if self.has_workspace {
            return self.call_with_workspace(self.strategy, operands, result).0;
        }
        // SAFETY: the tensors come from `Case::check`.
        unsafe { self.call(self.strategy, operands, result, (null_mut(), null_mut())) }
    }

    fn reference(&self, [a, b, bias]: &[Vec<f32>; 3], len: usize) -> Vec<f64> {
        let Conv2d {
            batch_size,
            input_channels,
            output_channels,
            groups,
            input_size: image,
            kernel_size: kernel,
            ..
        } = self.layer;
        let ([height, width], inputs, mut sums) =
            (output_size(&self.layer), input_channels / groups, vec![0.0; len]);
        // For each axis, every output and tap with the input that they meet.
        let [rows, columns] = [(0, height), (1, width)].map(|(axis, outputs)| {
            let [input, before, _, taps, stride, dilation] = axes(&self.layer)[axis];
            let meeting = |(output, tap): (u128, u128)| {
                let at = (output * stride + tap * dilation).checked_sub(before).filter(|&at| at < input)?;
                Some([output, tap, at].map(|value| value as usize))
            };
            (0..outputs as u128)
                .flat_map(|output| (0..taps).map(move |tap| (output, tap)))
                .filter_map(meeting)
                .collect::<Vec<_>>()
        });
        for (plane, source) in
            (0..batch_size * output_channels).flat_map(|plane| (0..inputs).map(move |source| (plane, source)))
        {
            let channel = plane % output_channels;
            let input_plane = plane / output_channels * input_channels
                + channel / (output_channels / groups) * inputs
                + source;
            for (y, x) in rows.iter().flat_map(|y| columns.iter().map(move |x| (y, x))) {
                let o = (plane * height + y[0]) * width + x[0];
                let k = ((channel * inputs + source) * kernel.height + y[1]) * kernel.width + x[1];
                let i = (input_plane * image.height + y[2]) * image.width + x[2];
                let [sum, first, second] = self.roles([i, k, o]);
                sums[sum] += f64::from(a[first]) * f64::from(b[second]);
            }
        }
        for (index, sum) in sums.iter_mut().enumerate().filter(|_| !bias.is_empty()) {
            *sum += f64::from(bias[index / (height * width) % output_channels]);
            *sum *= if *sum < 0.0 && self.activation == 1 { self.slope.unwrap_or(0.0).into() } else { 1.0 };
        }
        sums
    }

    /// Orders what belongs to the input, the kernel and the output as the result and the two operands.
    fn roles(&self, [input, kernel, output]: [usize; 3]) -> [usize; 3] {
        match self.pass {
            Pass::InputGradient => [input, output, kernel],
            Pass::KernelGradient => [kernel, input, output],
            _ => [output, input, kernel],
        }
    }
}

pub fn case(dice: &mut Dice) -> Case {
    let arguments @ Arguments { layer, pass, .. } = draw(dice);
    let Conv2d {
        batch_size, input_channels, output_channels, input_size: image, kernel_size: kernel, ..
    } = layer;
    let [height, width] = output_size(&layer);
    let weights =
        product(&[output_channels, input_channels / layer.groups.max(1), kernel.height, kernel.width]);
    let [result, first, second] = arguments.roles([
        product(&[batch_size, input_channels, image.height, image.width]),
        weights,
        product(&[batch_size, output_channels, height, width]),
    ]);
    Case {
        description: format!("{arguments:?}"),
        fault: fault(&arguments),
        has_vast_side: axes(&layer).iter().any(|axis| axis[2] > 1 << 55)
            || first.max(second).max(result) > 1 << 55
            || weights > 1 << 50,
        operands: [
            first,
            second,
            if matches!(pass, Pass::Output | Pass::Inference) { output_channels } else { 0 },
        ],
        result,
        limit: if matches!(arguments.algorithm, 0 | 3 | 6) { 3e-5 } else { 3e-6 },
        typical: (height as f64 * width as f64 * batch_size as f64 * weights as f64 / result as f64).sqrt()
            / 3.0,
        call: Box::new(move |operands, result| arguments.run(operands, result)),
        reference: Box::new(move |operands| arguments.reference(operands, result)),
    }
}
