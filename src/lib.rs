//! Fast CPU kernels for the layers of convolutional neural networks, on dense `f32` tensors in NCHW order.
//!
//! The same crate builds `libnnpack`, a drop-in replacement for NNPACK whose C functions call this API.
//! The widest instruction set of the CPU is chosen at run time, and results are bit-identical for any
//! number of threads.
//!
//! ```
//! use nnpack::{Activation, Algorithm, Context, Conv2d, Convolution, Kernel, Size};
//!
//! let layer = Conv2d::new(1, 1, Size::square(3), Size::square(2));
//! let convolution = Convolution::new(&layer, Algorithm::Auto, Activation::Identity)?;
//! let image = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0];
//! let mut sums = [0.0; 4];
//! convolution.output(&Context::default(), &image, Kernel::Raw(&[1.0; 4]), None, &mut sums, None)?;
//! assert_eq!(sums, [12.0, 16.0, 24.0, 28.0]);
//! # Ok::<(), nnpack::Error>(())
//! ```

// Without the C interface, what only it calls is left for the linker to drop.
#![cfg_attr(not(feature = "capi"), allow(dead_code, unused_imports))]

#[cfg(feature = "capi")]
mod capi;
mod error;
mod kernels;
mod layers;
mod runtime;
mod simd;
#[cfg(test)]
mod tests;

pub use error::Error;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub use layers::convolution::internals;
pub use layers::convolution::{Activation, Algorithm, Conv2d, Convolution, Kernel, Pass};
pub use layers::fully_connected::FullyConnected;
pub use layers::pooling::{Pooling, Pooling2d, PoolingKind};
pub use layers::prelu::{Element, Prelu};
pub use layers::relu::{relu, relu_gradient};
pub use layers::shape::{Padding, Size};
pub use layers::softmax::{softmax, softmax_axis, softmax_axis_gradient, softmax_gradient};
pub use layers::source::Source;
pub use runtime::{Context, ThreadPool};
