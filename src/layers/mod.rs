//! One module a layer. Each validates its arguments, plans, and splits the work into calls of kernels.
#![forbid(unsafe_code)]

#[cfg(feature = "graph")]
pub mod attention;
#[cfg(feature = "graph")]
pub mod boxes;
#[cfg(feature = "graph")]
pub mod cache;
pub mod convolution;
#[cfg(feature = "graph")]
pub mod copy;
mod cuboid;
#[cfg(feature = "graph")]
pub mod elementwise;
pub mod fully_connected;
pub mod function;
#[cfg(feature = "graph")]
pub mod lookup;
pub mod matmul;
#[cfg(feature = "graph")]
pub mod nest;
#[cfg(feature = "graph")]
pub mod norm;
pub mod pooling;
pub mod prelu;
#[cfg(feature = "graph")]
pub mod quantised;
#[cfg(feature = "graph")]
pub mod random;
#[cfg(feature = "graph")]
pub mod ranking;
#[cfg(feature = "graph")]
pub mod recurrent;
#[cfg(feature = "graph")]
pub mod reduce;
pub mod relu;
#[cfg(feature = "graph")]
pub mod running_sum;
#[cfg(feature = "graph")]
pub mod sample;
pub mod shape;
pub mod softmax;
pub mod source;
pub mod split;
