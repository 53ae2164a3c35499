//! Fast CPU kernels for the layers of convolutional neural networks, on dense `f32` tensors.
//!
//! The same crate builds `libnnpack`, a drop-in replacement for NNPACK whose C functions call this API.
//! The widest instruction set of the CPU is chosen at run time, and results are bit-identical for any
//! number of threads.
//!
//! A `Model` runs a whole ONNX file:
//!
//! ```
//! # #[cfg(feature = "onnx")] {
//! use nnpack::{Context, Input, Model, Precision};
//!
//! let model = Model::load("examples/shapes.onnx", Precision::Full)?;
//! let mut runner = model.runner();
//!
//! let stripes: Vec<f32> = (0..64).map(|pixel| (pixel / 2 % 2) as f32).collect();
//! let image = Input::from(&stripes[..]).with_shape(&[1, 1, 8, 8]);
//! let outputs = runner.run(&Context::default(), &[image])?;
//! let scores: &[f32] = outputs[0].as_slice().expect("they are floats");
//! assert!(scores[0] > 0.9, "the stripes are upright");
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Conv`] describes a convolution of signals, images or volumes. Preparing it transforms the weights once:
//!
//! ```
//! use nnpack::{Context, Conv, Error, Function, Layout};
//!
//! let layer = Conv::new(3, 8, &[32, 32], &[3]).padding(&[1]).function(Function::Relu(0.0));
//! let layer = layer.layout(Layout::ChannelsLast).build()?;
//! let lens = layer.lens();
//! let context = Context::default();
//! let prepared = layer.prepare(&context, &vec![0.5; lens.kernel], None)?;
//!
//! // A prepared layer is `Send + Sync`.
//! let mut output = vec![0.0; lens.output];
//! let run = || prepared.output(&context, &vec![1.0; lens.input], None, &mut output);
//! std::thread::scope(|scope| scope.spawn(run).join().unwrap())?;
//! assert!((output[0] - 6.0).abs() < 1e-4);
//!
//! let refusal = prepared.output(&context, &[1.0], None, &mut output);
//! assert_eq!(refusal, Err(Error::Argument("`input` has the wrong length for the layer")));
//! # Ok::<(), Error>(())
//! ```
//!
//! The library starts no thread. Give a [`Context`] any [`ThreadPool`]. With the feature `rayon`, a
//! `rayon::ThreadPool` is one, and `Rayon` stands for the current one:
//!
//! ```
//! # #[cfg(feature = "rayon")]
//! let context = nnpack::Context::with_pool(&nnpack::Rayon);
//! ```

// What only a feature calls is otherwise left for the linker to drop.
#![cfg_attr(
    not(all(feature = "capi", feature = "onnx", feature = "binding")),
    allow(dead_code, unused_imports, unused_macros)
)]

#[cfg(feature = "capi")]
mod capi;
mod error;
#[cfg(feature = "graph")]
#[cfg_attr(feature = "binding", expect(missing_docs, reason = "its builder is not API"))]
mod graph;
mod kernels;
mod layers;
#[cfg(feature = "onnx")]
mod onnx;
mod runtime;
mod simd;
#[cfg(test)]
mod tests;

pub use error::Error;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub use layers::convolution::internals;
pub use layers::convolution::{Activation, Algorithm, Conv2d, Convolution, Kernel, Pass};
pub use layers::convolution::{Conv, ConvLayer, Layout, Lens, PreparedConv};
pub use layers::fully_connected::FullyConnected;
pub use layers::function::Function;
pub use layers::pooling::{Pooling, Pooling2d, PoolingKind};
pub use layers::prelu::{Element, Prelu};
pub use layers::relu::{relu, relu_gradient};
pub use layers::shape::{Padding, Size};
pub use layers::softmax::{softmax, softmax_axis, softmax_axis_gradient, softmax_gradient};
pub use layers::source::Source;
#[cfg(feature = "rayon")]
pub use runtime::Rayon;
pub use runtime::{Context, ThreadPool};
#[cfg(feature = "onnx")]
pub use {
    graph::{Array, ElementType, Input, ModelError, ModelErrorKind, Output, Precision, run::Primitive},
    onnx::{Canceller, Model, Plan, Runner, TensorInfo},
};

/// What this project's Python package needs besides the API. It may change in any release.
#[cfg(feature = "binding")]
#[doc(hidden)]
pub mod binding {
    pub use crate::graph::{Graph, Origin, Program, Side, Store, Value, operators};
    pub use crate::layers::attention::ZeroRows;
    pub use crate::layers::elementwise::{Operation, silu_gradient};
    pub use crate::layers::norm::BatchNorm;
    pub use crate::layers::pooling::{Pool, PoolWindow};
    pub use crate::layers::reduce::{Extreme, Reduction};
    pub use crate::layers::running_sum::RunningSum;
}

/// The instruction set in use, as `NNPACK_ISA` spells it.
pub fn isa() -> &'static str {
    runtime::settings().isa_name.to_str().unwrap_or_default()
}
