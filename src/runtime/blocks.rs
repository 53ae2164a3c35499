//! The block sizes that layers and kernels share. Those for the level-2 cache follow from the [`Machine`].
//!
//! [`Machine`]: super::Machine

/// Floats that a kernel may count on keeping in the level-1 cache: half of the smallest that is in use.
pub const L1_FLOATS: usize = 4096;

/// The terms of one running sum, which bounds its error.
pub const MAX_DEPTH: usize = 512;

/// The pixels or rows of one multiplication.
pub const MAX_PIXELS: usize = 768;
