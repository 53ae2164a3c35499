//! One module a layer. Each validates its arguments, plans, and splits the work into calls of kernels.
#![forbid(unsafe_code)]

pub mod convolution;
mod cuboid;
pub mod fully_connected;
pub mod function;
pub mod pooling;
pub mod prelu;
pub mod relu;
pub mod shape;
pub mod softmax;
pub mod source;
mod split;
