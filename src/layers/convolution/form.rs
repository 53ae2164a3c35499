//! The forms in which a method may be handed its kernel.

use super::geometry::Geometry;
use crate::kernels::transform::Basis;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// As the caller stores it. A large kernel is transformed faster than its result is read.
    Raw,
    Tiles(Scheme, TileLayout),
}

impl Form {
    /// What `auto` could have made of this kernel, for any image.
    pub fn candidates(geometry: &Geometry) -> impl Iterator<Item = Form> + use<> {
        let tiles = Scheme::candidates(geometry).map(|scheme| Form::Tiles(scheme, TileLayout::Padded));
        std::iter::once(Form::Raw).chain(tiles)
    }
}

/// A whole transformed kernel is `[group][panel][slice of depth][position][depth][lane]`, on any CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TileLayout {
    Padded,
    /// The last panel has only the lanes that it needs.
    Exact,
}

/// How tiles are transformed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scheme {
    pub basis: Basis,
    /// A stride is served by dropping outputs, so that the transformed kernel does not depend on it.
    pub drops_outputs: bool,
}

impl Scheme {
    /// What `auto` may choose from. The list does not depend on the image.
    pub fn candidates(geometry: &Geometry) -> impl Iterator<Item = Scheme> + use<> {
        const MAX_PHASES: usize = 32;
        const MAX_KERNEL_AREA: usize = 256;
        let taps = geometry.each(|axis| axis.taps_in_phase(0));
        let (shortest, longest) = (taps[0].min(taps[1]), taps[0].max(taps[1]));
        let suits = geometry.splits_into_phases()
            && longest > 1
            && geometry.phases() <= MAX_PHASES
            && geometry.kernel_area() <= MAX_KERNEL_AREA
            && geometry.outputs > 2;
        let has_three_taps_with_stride_two = geometry.each(|axis| (axis.taps, axis.stride)) == [(3, 2); 2];
        let serves = move |basis: &Basis| match *basis {
            // Seven outputs or taps a side amplify rounding too much, unless the other axis has no transform.
            Basis::Winograd(8) if shortest > 1 => shortest > 2 && longest < 7,
            Basis::Winograd(points) => longest < points,
            Basis::Fourier(points) => longest < points && shortest > 3,
            _ => has_three_taps_with_stride_two,
        };
        let bases = if suits { &Basis::ALL[..] } else { &[] };
        bases.iter().copied().filter(serves).map(|basis| Scheme { basis, drops_outputs: false })
    }
}
