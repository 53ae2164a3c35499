//! The enums and structs that only C sees.
//!
//! C may pass any integer as an enum. So each enum is declared here for the header, and crosses the boundary
//! as a wrapped integer that cbindgen renames to it.

use super::status::{Refusal, nnp_status};
use crate::{Algorithm, Error, Padding, PoolingKind, Size};
use std::ffi::{c_int, c_void};

/// What is applied to a convolution's output.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub enum nnp_activation {
    /// Nothing. Its parameter must be NULL.
    nnp_activation_identity = 0,
    /// ReLU. Its parameter is NULL, or points to a `float` slope that is finite and not negative.
    nnp_activation_relu = 1,
}

/// How a convolution is computed. One that cannot run the layer gives `nnp_status_unsupported_algorithm`.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum nnp_convolution_algorithm {
    /// Whatever is fastest for the shape and the CPU. It runs every layer.
    nnp_convolution_algorithm_auto = 0,
    /// Fourier tiles of 8x8, for kernels that fit one, with stride 1.
    nnp_convolution_algorithm_ft8x8 = 1,
    /// Fourier tiles of 16x16, for kernels that fit one, with stride 1.
    nnp_convolution_algorithm_ft16x16 = 2,
    /// Winograd's F(6x6, 3x3), for 3x3 kernels with stride 1x1 or 2x2.
    nnp_convolution_algorithm_wt8x8 = 3,
    /// A matrix multiplication with patches of the input. It runs every layer.
    nnp_convolution_algorithm_implicit_gemm = 4,
    /// A matrix multiplication with the input itself, for 1x1 kernels with stride 1.
    nnp_convolution_algorithm_direct = 5,
    /// The same as `wt8x8`, in single precision.
    nnp_convolution_algorithm_wt8x8_fp16 = 6,
}

/// When a convolution's kernel is transformed.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub enum nnp_convolution_transform_strategy {
    /// During the call.
    nnp_convolution_transform_strategy_compute = 1,
    /// Only transform it, into the workspace. Input, bias and output may be NULL.
    nnp_convolution_transform_strategy_precompute = 2,
    /// `kernel` is what `precompute` wrote with the same algorithm and library version, or a copy of that.
    nnp_convolution_transform_strategy_reuse = 3,
}

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub enum nnp_datatype {
    /// `float`.
    nnp_datatype_f32 = 0,
    /// IEEE half precision.
    nnp_datatype_f16 = 1,
    /// The upper 16 bits of a `float`.
    nnp_datatype_bf16 = 2,
    /// `int32_t`.
    nnp_datatype_s32 = 3,
    /// `int8_t`.
    nnp_datatype_s8 = 4,
    /// `uint8_t`.
    nnp_datatype_u8 = 5,
    /// `int64_t`, for models only.
    nnp_datatype_s64 = 6,
    /// One byte that is 0 or 1, for models only.
    nnp_datatype_bool = 7,
}

/// What a pooling window is reduced to.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum nnp_pooling_kind {
    /// The largest input in the window, or NaN if it holds one.
    nnp_pooling_kind_max = 0,
    /// The sum divided by the number of inputs in the window.
    nnp_pooling_kind_average = 1,
    /// The sum divided by the window's area.
    nnp_pooling_kind_average_with_padding = 2,
    /// `max` with PyTorch's `ceil_mode`: a side is `ceil((padded input - window) / stride) + 1`, less one if
    /// that last window would start past the input's end.
    nnp_pooling_kind_max_rounded_up = 3,
    /// `average`, rounded up likewise.
    nnp_pooling_kind_average_rounded_up = 4,
    /// `average_with_padding`, rounded up likewise. What hangs beyond the padding is not counted.
    nnp_pooling_kind_average_with_padding_rounded_up = 5,
}

/// Where a call's time went, in seconds. Each phase is averaged over the threads used.
#[repr(C)]
pub struct nnp_profile {
    /// The whole call.
    pub total: f64,
    /// Transforming or copying the input, or its gradient.
    pub input_transform: f64,
    /// Transforming or copying the kernel, or its gradient.
    pub kernel_transform: f64,
    /// Transforming or copying the output, or its gradient.
    pub output_transform: f64,
    /// Multiplying.
    pub block_multiplication: f64,
}

/// The shape of a pooling layer. Its output size is rounded down, unless the kind says otherwise.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct nnp_pooling2d {
    /// Images in the batch.
    pub batch_size: usize,
    /// Planes in each image.
    pub channels: usize,
    /// One input plane, without its padding.
    pub input_size: Size,
    /// The padding around each input plane, in any amount.
    pub input_padding: Padding,
    /// The window.
    pub pooling_size: Size,
    /// The step between windows, of any length.
    pub stride: Size,
    /// What a window is reduced to.
    pub kind: PoolingKindValue,
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct PoolHandle(pub *mut c_void);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct StatusValue(pub c_int);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ActivationValue(c_int);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct AlgorithmValue(c_int);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct StrategyValue(c_int);

#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct DatatypeValue(pub(super) c_int);

#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct PoolingKindValue(c_int);

/// The meaning of `$value` among `enumerator => meaning` pairs.
macro_rules! decode {
    ($value:expr, $($enumerator:expr => $meaning:expr),+) => {
        [$(($enumerator as c_int, $meaning)),+].into_iter().find(|(known, _)| *known == $value).map(|(_, meaning)| meaning)
    };
}

impl ActivationValue {
    pub(super) fn is_relu(self) -> Result<bool, Refusal> {
        use nnp_activation::*;
        decode!(self.0, nnp_activation_identity => false, nnp_activation_relu => true)
            .ok_or(Refusal::UNKNOWN_ACTIVATION)
    }
}

impl AlgorithmValue {
    pub(super) const AUTO: Self = Self(nnp_convolution_algorithm::nnp_convolution_algorithm_auto as c_int);

    pub(super) fn decode(self) -> Result<Algorithm, Refusal> {
        use nnp_convolution_algorithm::*;
        decode!(self.0,
            nnp_convolution_algorithm_auto => Algorithm::Auto,
            nnp_convolution_algorithm_ft8x8 => Algorithm::Fourier8x8,
            nnp_convolution_algorithm_ft16x16 => Algorithm::Fourier16x16,
            nnp_convolution_algorithm_wt8x8 => Algorithm::Winograd8x8,
            nnp_convolution_algorithm_implicit_gemm => Algorithm::ImplicitGemm,
            nnp_convolution_algorithm_direct => Algorithm::Direct,
            nnp_convolution_algorithm_wt8x8_fp16 => Algorithm::Winograd8x8
        )
        .ok_or(Refusal::Abi(nnp_status::nnp_status_invalid_algorithm, "the algorithm is unknown"))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strategy {
    Compute,
    Precompute,
    Reuse,
}

impl StrategyValue {
    pub(super) const COMPUTE: Self =
        Self(nnp_convolution_transform_strategy::nnp_convolution_transform_strategy_compute as c_int);

    pub(super) fn decode(self) -> Result<Strategy, Refusal> {
        use nnp_convolution_transform_strategy::*;
        decode!(self.0,
            nnp_convolution_transform_strategy_compute => Strategy::Compute,
            nnp_convolution_transform_strategy_precompute => Strategy::Precompute,
            nnp_convolution_transform_strategy_reuse => Strategy::Reuse
        )
        .ok_or(Refusal::Abi(
            nnp_status::nnp_status_invalid_transform_strategy,
            "the transform strategy is unknown",
        ))
    }
}

impl DatatypeValue {
    pub(super) fn decode(self) -> Result<nnp_datatype, Error> {
        use nnp_datatype::*;
        let known = [
            nnp_datatype_f32,
            nnp_datatype_f16,
            nnp_datatype_bf16,
            nnp_datatype_s32,
            nnp_datatype_s8,
            nnp_datatype_u8,
        ];
        known
            .into_iter()
            .find(|&datatype| datatype as c_int == self.0)
            .ok_or(Error::Argument("the datatype is unknown"))
    }
}

impl PoolingKindValue {
    pub(super) fn decode(self) -> Result<PoolingKind, Error> {
        use nnp_pooling_kind::*;
        decode!(self.0,
            nnp_pooling_kind_max => PoolingKind::Max,
            nnp_pooling_kind_average => PoolingKind::Average,
            nnp_pooling_kind_average_with_padding => PoolingKind::AverageWithPadding,
            nnp_pooling_kind_max_rounded_up => PoolingKind::MaxRoundedUp,
            nnp_pooling_kind_average_rounded_up => PoolingKind::AverageRoundedUp,
            nnp_pooling_kind_average_with_padding_rounded_up => PoolingKind::AverageWithPaddingRoundedUp
        )
        .ok_or(Error::Argument("the kind of pooling is unknown"))
    }
}
