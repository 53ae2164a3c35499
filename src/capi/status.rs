//! Status codes and their texts.

use crate::Error;
#[cfg(feature = "onnx")]
use crate::graph::{ModelError, ModelErrorKind};
use std::ffi::{CStr, c_int};

/// The outcome of a call. A refused call leaves its outputs untouched.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub enum nnp_status {
    /// The call did its work.
    nnp_status_success = 0,
    /// The batch is empty.
    nnp_status_invalid_batch_size = 2,
    /// There are no channels.
    nnp_status_invalid_channels = 3,
    /// There are no input channels.
    nnp_status_invalid_input_channels = 4,
    /// There are no output channels.
    nnp_status_invalid_output_channels = 5,
    /// A side of the input is zero.
    nnp_status_invalid_input_size = 10,
    /// Never returned.
    nnp_status_invalid_input_stride = 11,
    /// A padding is not smaller than the kernel or window.
    nnp_status_invalid_input_padding = 12,
    /// A side of the kernel is zero, or larger than the padded input.
    nnp_status_invalid_kernel_size = 13,
    /// A side of the pooling window is zero, or larger than the padded input.
    nnp_status_invalid_pooling_size = 14,
    /// The pooling stride is zero, or larger than the window.
    nnp_status_invalid_pooling_stride = 15,
    /// The algorithm is unknown.
    nnp_status_invalid_algorithm = 16,
    /// The transform strategy is unknown.
    nnp_status_invalid_transform_strategy = 17,
    /// A convolution's stride is zero. This shares its value with `invalid_kernel_size`.
    #[cfg(false)]
    nnp_status_invalid_output_subsampling = 13,
    /// The activation is unknown. This shares its value with `invalid_pooling_size`.
    #[cfg(false)]
    nnp_status_invalid_activation = 14,
    /// The identity has a parameter, or a slope is negative or not finite. This shares its value with
    /// `invalid_pooling_stride`.
    #[cfg(false)]
    nnp_status_invalid_activation_parameters = 15,
    /// A needed pointer is NULL, tensors overlap, or an argument of an extension is wrong.
    nnp_status_invalid_argument = 18,
    /// The file is not a whole, consistent model.
    nnp_status_invalid_model = 19,
    /// A tensor is too large to address.
    nnp_status_unsupported_input_size = 20,
    /// Never returned.
    nnp_status_unsupported_input_stride = 21,
    /// Never returned.
    nnp_status_unsupported_input_padding = 22,
    /// Never returned.
    nnp_status_unsupported_kernel_size = 23,
    /// Never returned.
    nnp_status_unsupported_pooling_size = 24,
    /// Never returned.
    nnp_status_unsupported_pooling_stride = 25,
    /// The named algorithm cannot run this layer.
    nnp_status_unsupported_algorithm = 26,
    /// Never returned.
    nnp_status_unsupported_transform_strategy = 27,
    /// A gradient was given an activation.
    nnp_status_unsupported_activation = 28,
    /// Never returned.
    nnp_status_unsupported_activation_parameters = 29,
    /// The model uses something that this library does not implement.
    nnp_status_unsupported_model = 30,
    /// `nnp_initialize` has not been called.
    nnp_status_uninitialized = 50,
    /// Never returned: every CPU is supported.
    nnp_status_unsupported_hardware = 51,
    /// Scratch memory could not be allocated.
    nnp_status_out_of_memory = 52,
    /// The workspace is too small.
    nnp_status_insufficient_buffer = 53,
    /// A pointer is not aligned to its element.
    nnp_status_misaligned_buffer = 54,
    /// A check inside the library failed, which is a bug. The outputs may be partly written.
    nnp_status_internal_error = 55,
    /// A file cannot be read.
    nnp_status_unreadable_file = 56,
    /// `nnp_runner_cancel` has ended the run.
    nnp_status_cancelled = 57,
}

use nnp_status::*;

const TEXTS: [(nnp_status, &CStr); 34] = [
    (nnp_status_success, c"success"),
    (nnp_status_invalid_batch_size, c"invalid batch size"),
    (nnp_status_invalid_channels, c"invalid number of channels"),
    (nnp_status_invalid_input_channels, c"invalid number of input channels"),
    (nnp_status_invalid_output_channels, c"invalid number of output channels"),
    (nnp_status_invalid_input_size, c"invalid input size"),
    (nnp_status_invalid_input_stride, c"invalid input stride"),
    (nnp_status_invalid_input_padding, c"invalid input padding"),
    (nnp_status_invalid_kernel_size, c"invalid kernel size or output subsampling"),
    (nnp_status_invalid_pooling_size, c"invalid pooling size or activation"),
    (nnp_status_invalid_pooling_stride, c"invalid pooling stride or activation parameters"),
    (nnp_status_invalid_algorithm, c"invalid algorithm"),
    (nnp_status_invalid_transform_strategy, c"invalid transform strategy"),
    (nnp_status_invalid_argument, c"invalid argument"),
    (nnp_status_unsupported_input_size, c"unsupported input size"),
    (nnp_status_unsupported_input_stride, c"unsupported input stride"),
    (nnp_status_unsupported_input_padding, c"unsupported input padding"),
    (nnp_status_unsupported_kernel_size, c"unsupported kernel size"),
    (nnp_status_unsupported_pooling_size, c"unsupported pooling size"),
    (nnp_status_unsupported_pooling_stride, c"unsupported pooling stride"),
    (nnp_status_unsupported_algorithm, c"unsupported algorithm for this layer"),
    (nnp_status_unsupported_transform_strategy, c"unsupported transform strategy"),
    (nnp_status_unsupported_activation, c"unsupported activation"),
    (nnp_status_unsupported_activation_parameters, c"unsupported activation parameters"),
    (nnp_status_uninitialized, c"uninitialized: call nnp_initialize first"),
    (nnp_status_unsupported_hardware, c"unsupported hardware"),
    (nnp_status_out_of_memory, c"out of memory"),
    (nnp_status_insufficient_buffer, c"insufficient buffer"),
    (nnp_status_misaligned_buffer, c"misaligned buffer"),
    (nnp_status_internal_error, c"internal error"),
    (nnp_status_invalid_model, c"invalid model"),
    (nnp_status_unsupported_model, c"unsupported model"),
    (nnp_status_unreadable_file, c"unreadable file"),
    (nnp_status_cancelled, c"cancelled"),
];

pub(super) fn text(status: c_int) -> &'static CStr {
    TEXTS.iter().find(|(known, _)| *known as c_int == status).map_or(c"unknown status", |(_, text)| text)
}

/// Why a C call is refused: an error of the Rust API, or one that only C can make.
pub(super) enum Refusal {
    Api(Error),
    Abi(nnp_status, &'static str),
    #[cfg(feature = "onnx")]
    Model(ModelError),
}

impl Refusal {
    pub const UNKNOWN_ACTIVATION: Self =
        Self::Abi(nnp_status_invalid_pooling_size, "the activation is unknown");
    pub const NULL: Self = Self::Abi(nnp_status_invalid_argument, "a needed pointer is NULL");
    pub const MISALIGNED: Self =
        Self::Abi(nnp_status_misaligned_buffer, "a pointer is not aligned to its element");

    pub fn status(&self) -> nnp_status {
        match *self {
            Self::Abi(status, _) => status,
            #[cfg(feature = "onnx")]
            Self::Model(ref error) => match error.kind {
                ModelErrorKind::Invalid => nnp_status_invalid_model,
                ModelErrorKind::Unsupported => nnp_status_unsupported_model,
                ModelErrorKind::Unreadable => nnp_status_unreadable_file,
                ModelErrorKind::Argument => nnp_status_invalid_argument,
                ModelErrorKind::Cancelled => nnp_status_cancelled,
                ModelErrorKind::OutOfMemory => nnp_status_out_of_memory,
            },
            Self::Api(error) => match error {
                Error::BatchSize => nnp_status_invalid_batch_size,
                Error::Channels => nnp_status_invalid_channels,
                Error::InputChannels => nnp_status_invalid_input_channels,
                Error::OutputChannels => nnp_status_invalid_output_channels,
                Error::InputSize => nnp_status_invalid_input_size,
                Error::InputPadding => nnp_status_invalid_input_padding,
                Error::KernelSize | Error::Stride => nnp_status_invalid_kernel_size,
                Error::PoolingSize => nnp_status_invalid_pooling_size,
                Error::PoolingStride | Error::ActivationParameters => nnp_status_invalid_pooling_stride,
                Error::TooLarge => nnp_status_unsupported_input_size,
                Error::UnsupportedAlgorithm => nnp_status_unsupported_algorithm,
                Error::UnsupportedActivation => nnp_status_unsupported_activation,
                Error::OutOfMemory => nnp_status_out_of_memory,
                Error::InsufficientBuffer => nnp_status_insufficient_buffer,
                Error::Argument(_) => nnp_status_invalid_argument,
            },
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Api(error)
    }
}

#[cfg(feature = "onnx")]
impl From<ModelError> for Refusal {
    fn from(error: ModelError) -> Self {
        Self::Model(error)
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Api(error) => error.fmt(formatter),
            #[cfg(feature = "onnx")]
            Self::Model(error) => error.fmt(formatter),
            Self::Abi(_, reason) => formatter.write_str(reason),
        }
    }
}
