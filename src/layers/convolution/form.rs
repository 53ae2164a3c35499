//! The forms in which a method may be handed its kernel.

use super::geometry::Geometry;
use crate::kernels::transform::Basis;
use crate::layers::matmul::Word;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Form {
    /// As the caller stores it. A large kernel is transformed faster than its result is read.
    Raw,
    Tiles(Basis),
    /// The same in 16 bits, for this CPU.
    PairedTiles(Basis),
    /// As the listed multiplication reads it on this CPU.
    Packed,
    /// As the matrix product reads it on this CPU.
    Matrix(Word),
    /// A depthwise kernel as `[tap][channel]`.
    ByTap,
}

impl Form {
    pub fn is_raw(self) -> bool {
        self == Form::Raw
    }

    /// What `auto` could have precomputed of this kernel, for any image and any CPU.
    pub fn candidates(geometry: &Geometry) -> impl Iterator<Item = Form> + use<> {
        let tiles = candidate_bases(geometry).map(Form::Tiles);
        std::iter::once(Form::Raw).chain(tiles)
    }
}

/// A signal's kernel of this many taps gains more from Winograd's largest tile in pieces than whole.
const MIN_TAPS_IN_PIECES: usize = 7;

/// Into how many pieces each phase of the kernel is cut, along each axis.
pub fn pieces(basis: Basis, geometry: &Geometry) -> [usize; 2] {
    let taps = geometry.each(|axis| axis.taps_in_phase(0));
    let cuts = basis == Basis::Winograd(8) && taps.contains(&1);
    taps.map(|taps| {
        if !cuts || taps < MIN_TAPS_IN_PIECES {
            return 1;
        }
        // A piece of `len` taps leaves a tile `9 − len` outputs.
        let products_for_each_output = |&pieces: &usize| pieces * 60 / (9 - taps.div_ceil(pieces));
        [4, 5].map(|len| taps.div_ceil(len)).into_iter().min_by_key(products_for_each_output).unwrap_or(1)
    })
}

/// What `auto` may choose from. The list does not depend on the image.
pub fn candidate_bases(geometry: &Geometry) -> impl Iterator<Item = Basis> + use<> {
    const MAX_SUB_KERNELS: usize = 32;
    const MAX_KERNEL_AREA: usize = 256;
    let taps = geometry.each(|axis| axis.taps_in_phase(0));
    let shortest = taps[0].min(taps[1]);
    let longest = taps[0].max(taps[1]);
    let suits = geometry.splits_into_phases()
            && longest > 1
            && geometry.phases() <= MAX_SUB_KERNELS
            && geometry.kernel_area() <= MAX_KERNEL_AREA
            // The guard reads a group's weights through 32-bit offsets.
            && u32::try_from(geometry.kernel_strides()[0]).is_ok()
            && geometry.outputs > 2;
    let has_three_taps_with_stride_two = geometry.each(|axis| (axis.taps, axis.stride)) == [(3, 2); 2];
    let fits_in_pieces = suits && geometry.phases() * longest.div_ceil(4) <= MAX_SUB_KERNELS;
    let serves = move |basis: &Basis| match *basis {
        // Seven outputs or taps a side amplify rounding too much, unless the other axis has no transform.
        Basis::Winograd(8) if shortest > 1 => shortest > 2 && longest < 7,
        Basis::Winograd(8) => longest < MIN_TAPS_IN_PIECES || fits_in_pieces,
        Basis::Winograd(points) => longest < points,
        Basis::Fourier(points) => longest < points && shortest > 3,
        _ => has_three_taps_with_stride_two,
    };
    let bases = if suits { &Basis::ALL[..] } else { &[] };
    bases.iter().copied().filter(serves)
}
