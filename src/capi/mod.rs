//! The C ABI: pointers become slices, and errors become statuses. No arithmetic happens here.
//!
//! cbindgen turns this folder into `include/nnpack.h`, so doc comments on `pub` items are written for C.
#![allow(non_camel_case_types, clippy::enum_variant_names)]

mod activations;
mod call;
mod convolution;
mod convolution_call;
mod fully_connected;
mod library;
mod memory;
mod pooling;
mod prelu;
mod status;
mod types;
