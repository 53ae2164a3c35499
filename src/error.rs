//! Why a call was refused.

use std::fmt;

/// Why a call was refused. A refused call leaves its outputs untouched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The batch is empty.
    BatchSize,
    /// There are no channels.
    Channels,
    /// There are no input channels.
    InputChannels,
    /// There are no output channels.
    OutputChannels,
    /// A side of the input is zero.
    InputSize,
    /// A padding is not smaller than the window, in a layer that requires that, or leaves a transposed layer no output.
    InputPadding,
    /// A side of the kernel is zero, or larger than the padded input.
    KernelSize,
    /// A convolution's stride is zero.
    Stride,
    /// A side of the pooling window is zero, or larger than the padded input.
    PoolingSize,
    /// The pooling stride is zero, or larger than the window in a layer that forbids that.
    PoolingStride,
    /// A slope is not finite, or is negative where that is not allowed, or a clamp's bounds are out of order.
    ActivationParameters,
    /// A tensor is too large to address.
    TooLarge,
    /// The named algorithm cannot run this layer.
    UnsupportedAlgorithm,
    /// A gradient cannot have an activation.
    UnsupportedActivation,
    /// Scratch memory could not be allocated.
    OutOfMemory,
    /// The workspace is too short.
    InsufficientBuffer,
    /// Something else is wrong with an argument; the text says what.
    Argument(&'static str),
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Error::BatchSize => "the batch is empty",
            Error::Channels => "there are no channels",
            Error::InputChannels => "there are no input channels",
            Error::OutputChannels => "there are no output channels",
            Error::InputSize => "a side of the input is zero",
            Error::InputPadding => "a padding is not smaller than the window, or leaves no output",
            Error::KernelSize => "a side of the kernel is zero or larger than the padded input",
            Error::Stride => "a stride is zero",
            Error::PoolingSize => "a side of the window is zero or larger than the padded input",
            Error::PoolingStride => "a stride is zero or larger than the window",
            Error::ActivationParameters => {
                "the slope is negative or not finite, or the bounds are out of order"
            }
            Error::TooLarge => "a tensor is too large to address",
            Error::UnsupportedAlgorithm => "the algorithm cannot run this layer",
            Error::UnsupportedActivation => "a gradient cannot have an activation",
            Error::OutOfMemory => "scratch memory could not be allocated",
            Error::InsufficientBuffer => "the workspace is too short",
            Error::Argument(reason) => reason,
        })
    }
}

impl std::error::Error for Error {}

pub(crate) fn require(condition: bool, otherwise: Error) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(otherwise) }
}
