//! Keeps a transform from changing what a convolution means.
//!
//! A transform spreads the rounding of a tile's largest input over all its outputs. So `survey.rs` lists the windows
//! whose own inputs are far smaller, and `mend.rs` sums those again plainly. `kernel.rs` recognises the kernels that
//! must not be transformed at all, and `gradient.rs` a kernel gradient that masked inputs have swamped.

mod gradient;
mod kernel;
mod mend;
mod survey;

pub use kernel::{is_hand_made, is_hand_made_weight};
pub use survey::Suspects;

/// Inputs from here up could overflow in a transform. They and NaN are wild, and are transformed as zeros.
pub const WILD_INPUT: f32 = 1e24;

/// With weights below this and no wild input, no transform overflows.
pub const WILD_WEIGHT: f32 = 1e6;

impl super::Tiling {
    /// Floats of scratch memory that the survey and the mending take turns to use.
    pub(super) fn guard_floats(&self) -> usize {
        self.map_floats().max(self.mending_buffers().iter().sum())
    }
}
