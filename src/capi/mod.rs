//! The C ABI: pointers become slices, and errors become statuses. No arithmetic happens here.
//!
//! cbindgen turns this folder into `include/nnpack.h`, so doc comments on `pub` items are written for C.
#![allow(non_camel_case_types, clippy::enum_variant_names)]

mod activations;
mod call;
mod conv;
mod conv_types;
mod convolution;
mod convolution_call;
mod fully_connected;
mod library;
mod memory;
#[cfg(feature = "onnx")]
mod model;
mod operands;
#[cfg(feature = "onnx")]
mod plan;
mod pooling;
mod prelu;
mod prepared;
#[cfg(feature = "onnx")]
mod runner;
mod status;
#[cfg(feature = "onnx")]
mod tensors;
mod types;
/// cbindgen:ignore
#[cfg(target_family = "wasm")]
mod webassembly;
