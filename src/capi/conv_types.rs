//! The descriptor of any convolution, and the functions that can follow one.

use super::memory::read_value;
use super::status::Refusal;
use crate::error::require;
use crate::{Conv, Error, Function, Layout};
use std::ffi::c_int;

/// Extension: a function of one value, with the parameters `a` and `b`. Each gives NaN for NaN and its limits at
/// the infinities, and is within 1e-6 of the exact result, relative to the larger of that and 1.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum nnp_function {
    /// `x`.
    nnp_function_identity = 0,
    /// `x < 0 ? a * x : x`, for a finite `a`. With `a = 0` that is 0, for minus infinity too.
    nnp_function_relu = 1,
    /// `min(max(x, a), b)`, for `a <= b`.
    nnp_function_clamp = 2,
    /// `1 / (1 + exp(-x))`.
    nnp_function_sigmoid = 3,
    /// `x * sigmoid(x)`.
    nnp_function_silu = 4,
    /// `x * min(max(x + 3, 0), 6) / 6`.
    nnp_function_hardswish = 5,
    /// `x` times the normal distribution function of `x`: the exact form.
    nnp_function_gelu = 6,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct FunctionValue(c_int);

impl FunctionValue {
    pub(super) fn decode(self, [a, b]: [f32; 2]) -> Result<Function, Refusal> {
        use nnp_function::*;
        let known = [
            (nnp_function_identity, Function::Identity),
            (nnp_function_relu, Function::Relu(a)),
            (nnp_function_clamp, Function::Clamp(a, b)),
            (nnp_function_sigmoid, Function::Sigmoid),
            (nnp_function_silu, Function::Silu),
            (nnp_function_hardswish, Function::Hardswish),
            (nnp_function_gelu, Function::Gelu),
        ];
        let function = known.into_iter().find(|(name, _)| *name as c_int == self.0);
        function.map(|(_, function)| function).ok_or(Refusal::UNKNOWN_ACTIVATION)
    }
}

/// A flag of `nnp_conv`: input `i` and tap `t` add to output `i * stride + t * dilation - padding_before`.
pub const NNP_CONV_TRANSPOSED: u32 = 1;
/// A flag of `nnp_conv`: the input, the output, the residual and their gradients are `[batch][axes...][channel]`.
pub const NNP_CONV_CHANNELS_LAST: u32 = 2;
/// A flag of `nnp_conv`: the kernel and its gradient have their second axis at the end.
pub const NNP_CONV_KERNEL_CHANNELS_LAST: u32 = 4;
/// A flag of `nnp_conv`: add up just the products of each window, and use no transform.
pub const NNP_CONV_PLAIN_SUMS: u32 = 8;
/// A flag of `nnp_conv` and of a model: prepared layers may multiply in 16 bits where that is faster, and then err by up
/// to 2e-3 of their largest output. It cannot be combined with `NNP_CONV_PLAIN_SUMS`.
pub const NNP_CONV_REDUCED_PRECISION: u32 = 16;

/// Extension: any convolution. Data is `[batch][channel][axes...]`. The kernel is `[out][in / groups][axes...]`, or
/// `[in][out / groups][axes...]` when transposed. The first `rank` of each array count, outermost axis first.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct nnp_conv {
    /// `sizeof(struct nnp_conv)`, so that a later release can add members.
    pub struct_size: usize,
    /// 1 for signals, 2 for images, 3 for volumes.
    pub rank: usize,
    /// Signals, images or volumes in the batch.
    pub batch_size: usize,
    /// Of all groups together.
    pub input_channels: usize,
    /// Of all groups together.
    pub output_channels: usize,
    /// 1 for an ordinary layer, `input_channels` for a depthwise one.
    pub groups: usize,
    /// Without its padding.
    pub input_size: [usize; 3],
    /// The kernel's taps.
    pub kernel_size: [usize; 3],
    /// The step between the windows of neighbouring outputs.
    pub stride: [usize; 3],
    /// The step between neighbouring taps: 1 is dense.
    pub dilation: [usize; 3],
    /// Zeros before the input. A transposed layer drops that many outputs instead.
    pub padding_before: [usize; 3],
    /// The same at the far end.
    pub padding_after: [usize; 3],
    /// More outputs at the far end, for a transposed layer only.
    pub output_padding: [usize; 3],
    /// Any of the `NNP_CONV_` flags.
    pub flags: u32,
    /// Applied to the output, after the bias and the residual.
    pub function: FunctionValue,
    /// Its `a` and `b`. Unused ones are ignored.
    pub parameters: [f32; 2],
}

impl nnp_conv {
    /// Reads and checks all but the output's size.
    ///
    /// # Safety
    /// `layer` is NULL, or has as many bytes as its first member says.
    pub(super) unsafe fn decode(layer: *const Self) -> Result<Conv, Refusal> {
        // SAFETY: the caller vouches for the first member, and that for the rest.
        let layer = unsafe {
            let is_known = read_value(layer.cast::<usize>())? == size_of::<Self>();
            require(is_known, Error::Argument("struct_size is not that of a release"))?;
            read_value(layer)?
        };
        let all_flags = NNP_CONV_TRANSPOSED
            | NNP_CONV_CHANNELS_LAST
            | NNP_CONV_KERNEL_CHANNELS_LAST
            | NNP_CONV_PLAIN_SUMS
            | NNP_CONV_REDUCED_PRECISION;
        require(layer.flags & !all_flags == 0, Error::Argument("a flag is unknown"))?;
        let has = |flag: u32| layer.flags & flag != 0;
        let layout = |flag: u32| if has(flag) { Layout::ChannelsLast } else { Layout::ChannelsFirst };
        let conv = Conv {
            rank: layer.rank,
            batch_size: layer.batch_size,
            input_channels: layer.input_channels,
            output_channels: layer.output_channels,
            groups: layer.groups,
            input_size: layer.input_size,
            kernel_size: layer.kernel_size,
            stride: layer.stride,
            dilation: layer.dilation,
            padding_before: layer.padding_before,
            padding_after: layer.padding_after,
            output_padding: layer.output_padding,
            is_transposed: has(NNP_CONV_TRANSPOSED),
            layout: layout(NNP_CONV_CHANNELS_LAST),
            kernel_layout: layout(NNP_CONV_KERNEL_CHANNELS_LAST),
            gaps: Default::default(),
            changes_layout: false,
            has_plain_sums: has(NNP_CONV_PLAIN_SUMS),
            has_reduced_precision: has(NNP_CONV_REDUCED_PRECISION),
            function: Function::Identity,
            has_odd_list: false,
        };
        conv.check()?;
        Ok(conv.function(layer.function.decode(layer.parameters)?))
    }
}
