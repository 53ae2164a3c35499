//! How a caller describes a planar 2-D layer, and names its algorithm.

use crate::error::{Error, require};
use crate::kernels::function::Function;
use crate::kernels::transform::Basis;
use crate::layers::convolution::conv::Conv;
use crate::layers::convolution::job::Choice;
use crate::layers::shape::{Padding, Size};
use crate::runtime::settings;

/// The shape of a convolution layer. Images are `[batch][channel][y][x]`, and kernels are
/// `[output channel][input channel within its group][y][x]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Conv2d {
    /// Images in the batch.
    pub batch_size: usize,
    /// Input channels of all groups together.
    pub input_channels: usize,
    /// Output channels of all groups together.
    pub output_channels: usize,
    /// Independent groups of channels: 1 for an ordinary layer, `input_channels` for a depthwise one.
    pub groups: usize,
    /// One input image, without its padding.
    pub input_size: Size,
    /// Zeros around each input image, in any amount.
    pub input_padding: Padding,
    /// The kernel's taps.
    pub kernel_size: Size,
    /// The step between the windows of neighbouring outputs.
    pub stride: Size,
    /// The step between neighbouring taps: 1 is dense.
    pub dilation: Size,
}

impl Conv2d {
    /// One image and one group, with no padding, stride or dilation.
    pub const fn new(
        input_channels: usize,
        output_channels: usize,
        input_size: Size,
        kernel_size: Size,
    ) -> Self {
        let input_padding = Padding::uniform(0);
        let one = Size::square(1);
        Self {
            batch_size: 1,
            input_channels,
            output_channels,
            groups: 1,
            input_size,
            input_padding,
            kernel_size,
            stride: one,
            dilation: one,
        }
    }

    pub(crate) fn check_counts(&self) -> Result<(), Error> {
        require(self.batch_size > 0, Error::BatchSize)?;
        require(self.input_channels > 0, Error::InputChannels)?;
        require(self.output_channels > 0, Error::OutputChannels)?;
        require(!self.input_size.is_empty(), Error::InputSize)
    }

    pub(crate) fn as_conv(&self) -> Conv {
        let Padding { bottom, right, .. } = self.input_padding;
        Conv::new(
            self.input_channels,
            self.output_channels,
            &self.input_size.pair(),
            &self.kernel_size.pair(),
        )
        .batch_size(self.batch_size)
        .groups(self.groups)
        .padding(&self.input_padding.before())
        .padding_after(&[bottom, right])
        .stride(&self.stride.pair())
        .dilation(&self.dilation.pair())
    }

    /// The same kernel on an image that suits it.
    pub(crate) fn with_typical_image(&self) -> Self {
        const TYPICAL_OUTPUTS: usize = 27;
        let side =
            |taps: usize, dilation: usize| taps.saturating_mul(dilation).saturating_add(TYPICAL_OUTPUTS);
        let input_size = Size {
            width: side(self.kernel_size.width, self.dilation.width),
            height: side(self.kernel_size.height, self.dilation.height),
        };
        Self { batch_size: 1, input_size, input_padding: Padding::uniform(0), ..*self }
    }
}

/// How a convolution is computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// Whatever is fastest for the shape and the CPU. It runs every layer.
    #[default]
    Auto,
    /// Fourier tiles of 8×8, for kernels that fit one, with no stride or dilation.
    Fourier8x8,
    /// Fourier tiles of 16×16, for kernels that fit one, with no stride or dilation.
    Fourier16x16,
    /// Winograd's F(6×6, 3×3), with no dilation. The output may have a stride of 2×2.
    Winograd8x8,
    /// A matrix multiplication with patches of the input. It runs every layer.
    ImplicitGemm,
    /// A matrix multiplication with the input itself, for 1×1 kernels with no stride.
    Direct,
}

/// What is applied to a convolution's output.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// Nothing.
    #[default]
    Identity,
    /// [`relu`](crate::relu()) with this slope, which is finite and not negative.
    Relu(f32),
}

impl Activation {
    pub(crate) fn function(self) -> Result<Function, Error> {
        let Activation::Relu(slope) = self else { return Ok(Function::Identity) };
        require(slope.is_finite() && slope >= 0.0, Error::ActivationParameters)
            .map(|()| Function::Relu(slope))
    }
}

impl Algorithm {
    pub(crate) fn choice(self, layer: &Conv2d) -> Result<Choice, Error> {
        let Conv2d { kernel_size, stride, dilation, .. } = *layer;
        let one = Size::square(1);
        let fourier = |points| {
            (
                Choice::Tiles(Basis::Fourier(points)),
                kernel_size.width.max(kernel_size.height) <= points && stride == one && dilation == one,
            )
        };
        let (choice, runs) = match self {
            Algorithm::Auto => (if settings().plain_sums { Choice::PlainSums } else { Choice::Any }, true),
            Algorithm::ImplicitGemm => (Choice::Gemm, true),
            Algorithm::Direct => (Choice::Gemm, kernel_size == one && stride == one),
            Algorithm::Winograd8x8 => (
                Choice::Tiles(Basis::Winograd(8)),
                kernel_size == Size::square(3) && dilation == one && [one, Size::square(2)].contains(&stride),
            ),
            Algorithm::Fourier8x8 => fourier(8),
            Algorithm::Fourier16x16 => fourier(16),
        };
        require(runs, Error::UnsupportedAlgorithm).map(|()| choice)
    }
}
