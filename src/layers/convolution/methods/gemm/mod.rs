//! Implicit GEMM: a multiplication with the matrix of input patches, which is built a block at a time.

mod gradient;
mod output;
mod patches;

pub use gradient::GemmGradient;
pub use output::GemmOutput;
