//! Layers whose groups have one input channel.
//!
//! | | the usual square kernels | any window |
//! |---|---|---|
//! | channels-last | `last` | `lines` |
//! | planar | `planes`, or `turned` around the above | `turned` around the above |

mod last;
mod lines;
mod planes;
mod turned;

pub use last::DepthwiseLast;
pub use lines::DepthwiseLines;
pub use planes::Depthwise;
pub use turned::DepthwiseTurned;

use crate::kernels::loops::View;
use crate::kernels::rearrange::{Mode, rearrange};
use crate::layers::convolution::geometry::Geometry;
use crate::simd::{Dst, Isa, Src};

/// The largest kernel that is rearranged in scratch memory.
const MAX_KERNEL_FLOATS: usize = 1 << 20;

/// Writes the kernel as `[tap][channel]`.
pub fn pack_by_tap(isa: Isa, geometry: &Geometry, kernel: Src, to: Dst) {
    let from = View { data: kernel, strides: [geometry.kernel_area(), 1] };
    let to = View { data: to, strides: [1, geometry.groups] };
    rearrange(isa, [geometry.groups, geometry.kernel_area()], &from, &to, Mode::Overwrite);
}
