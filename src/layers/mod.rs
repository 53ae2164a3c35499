//! One module a layer. Each validates its arguments, plans, and splits the work into calls of kernels.
#![forbid(unsafe_code)]

pub mod attention;
pub mod boxes;
pub mod cache;
pub mod convolution;
pub mod copy;
mod cuboid;
pub mod elementwise;
pub mod fully_connected;
pub mod function;
pub mod lookup;
pub mod matmul;
pub mod nest;
pub mod norm;
pub mod pooling;
pub mod prelu;
pub mod quantised;
pub mod random;
pub mod ranking;
pub mod recurrent;
pub mod reduce;
pub mod relu;
pub mod running_sum;
pub mod sample;
pub mod shape;
pub mod softmax;
pub mod source;
pub mod split;
