//! Depthwise convolution with pixels or with channels in the lanes. All but [`lines`] are for the square kernels
//! that networks use.

pub const MAX_SIDE: usize = 7;

/// Some rows of one output plane, and the input plane that they read.
#[derive(Clone, Copy)]
pub struct Slide {
    pub side: usize,
    pub stride: usize,
    pub input_size: [usize; 2],
    /// The input under the first tap of the first output.
    pub start: [isize; 2],
    pub output_size: [usize; 2],
}

impl Slide {
    pub fn supports(side: usize, stride: usize) -> bool {
        matches!((side, stride), (3 | 5, 1 | 2) | (7, 1))
    }
}

/// Calls `$function` with the side and the stride as constants.
macro_rules! with_shape {
    ($isa:expr, $slide:expr, $function:ident $arguments:tt, $simd:ident) => {
        match ($slide.side, $slide.stride) {
            (3, 1) => dispatch!($isa, $simd => $function::<_, 3, 1> $arguments),
            (3, _) => dispatch!($isa, $simd => $function::<_, 3, 2> $arguments),
            (5, 1) => dispatch!($isa, $simd => $function::<_, 5, 1> $arguments),
            (5, _) => dispatch!($isa, $simd => $function::<_, 5, 2> $arguments),
            _ => dispatch!($isa, $simd => $function::<_, 7, 1> $arguments),
        }
    };
}

mod adjoint;
mod channels;
mod columns;
pub mod lines;

pub use adjoint::depthwise_across_backwards;
pub use channels::{Across, BLOCK, depthwise_across};
pub use columns::{Filter, depthwise, depthwise_gradient};
