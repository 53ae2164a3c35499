//! One-dimensional Winograd and Fourier transforms, applied to many lines with channels in the lanes.
//!
//! Either basis computes a correlation of a patch `d` with a kernel `g` as
//! `Collapse(Patch(d) ⊙ Expand(g))`. `Collapse` is the transpose of `Expand`, so the kernel gradient is the
//! same formula with the output gradient in the place of `g`. Two passes make a two-dimensional transform.

mod fourier;
mod strided;
mod winograd;

use super::gemm::Term;
use crate::simd::{Dst, Grid, Isa, Simd, Src, dispatch};

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Basis {
    /// On 4 to 8 points, or on 1, which is no transform.
    Winograd(usize),
    /// On 8 or 16 points.
    Fourier(usize),
    /// For this many outputs, 4 or 7, of three taps with stride 2.
    StridedWinograd(usize),
    /// What [`Basis::StridedWinograd`] does to the kernel.
    StridedWinogradTaps(usize),
}

impl Basis {
    /// Those that transform an image.
    pub const ALL: [Basis; 9] = {
        use Basis::*;
        [
            Winograd(4),
            Winograd(5),
            Winograd(6),
            Winograd(7),
            Winograd(8),
            Fourier(8),
            Fourier(16),
            StridedWinograd(4),
            StridedWinograd(7),
        ]
    };

    pub fn points(self) -> usize {
        match self {
            Basis::Winograd(points) | Basis::Fourier(points) => points,
            Basis::StridedWinograd(outputs) => 2 * outputs + 1,
            Basis::StridedWinogradTaps(outputs) => outputs + 2,
        }
    }

    pub fn of_kernel(self) -> Basis {
        if let Basis::StridedWinograd(outputs) = self { Basis::StridedWinogradTaps(outputs) } else { self }
    }

    /// The products that `⊙` stands for when there are this many positions in a tile.
    /// Operand A is the patch, B the kernel, and C the output.
    pub fn terms(self, positions: usize) -> &'static [Term] {
        match self {
            Basis::Winograd(_) => &Term::MATCHING[..positions],
            Basis::Fourier(points) => fourier::terms(points),
            Basis::StridedWinograd(outputs) | Basis::StridedWinogradTaps(outputs) => strided::terms(outputs),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Step {
    /// Meanwhile it fetches what lies this wrapping distance after each element, unless that is 0.
    Patch {
        ahead: usize,
    },
    Expand(Values),
    Collapse(Values),
}

/// The untransformed side of [`Step::Expand`] and [`Step::Collapse`].
#[derive(Clone, Copy)]
pub struct Values {
    pub len: usize,
    /// They stand for a longer line that ends in a zero.
    pub padded: bool,
}

#[derive(Clone, Copy)]
pub struct Strided<Data> {
    pub data: Data,
    pub origin: usize,
    /// Along the outer and the inner count of [`Lines`], and between the elements of one line.
    pub strides: [isize; 3],
}

impl<Data> Strided<Data> {
    pub fn forwards(data: Data, strides: [usize; 3]) -> Self {
        Self { data, origin: 0, strides: strides.map(|stride| stride as isize) }
    }
}

pub struct Lines<'a> {
    pub counts: [usize; 2],
    /// Channels side by side in each element. Whole vectors are transformed.
    pub channels: usize,
    pub from: Strided<Src<'a>>,
    pub to: Strided<Dst<'a>>,
    /// The outer count runs over the points of the other axis, which is in the transformed domain.
    pub across_points: bool,
}

/// [`Lines`] with their bounds checked, once for all the kernels. The axes are the two counts, the vectors
/// of an element, and the elements of a line.
struct Grids<'a> {
    counts: [usize; 3],
    source: Grid<'a, f32, false, 4>,
    target: Grid<'a, f32, true, 4>,
    across_points: bool,
}

impl<'a> Grids<'a> {
    fn new(lines: &Lines<'a>, lanes: usize, lens: [usize; 2]) -> Self {
        let Lines { from, to, across_points, .. } = *lines;
        let counts = [lines.counts[0], lines.counts[1], lines.channels.div_ceil(lanes)];
        let axes = |strides: [isize; 3], len| {
            [(counts[0], strides[0]), (counts[1], strides[1]), (counts[2], lanes as isize), (len, strides[2])]
        };
        let source = from.data.grid(from.origin, axes(from.strides, lens[0]), lanes);
        Self {
            counts,
            source,
            target: to.data.grid(to.origin, axes(to.strides, lens[1]), lanes),
            across_points,
        }
    }

    /// The grids with sizes that the compiler knows, so that it drops the checks from the loops.
    #[inline(always)]
    fn sized<S: Simd>(&self, lens: [usize; 2]) -> (Grid<'a, f32, false, 4>, Grid<'a, f32, true, 4>) {
        let [outer, inner, vectors] = self.counts;
        (
            self.source.cropped([outer, inner, vectors, lens[0]], S::LANES),
            self.target.cropped([outer, inner, vectors, lens[1]], S::LANES),
        )
    }
}

pub fn transform(isa: Isa, basis: Basis, step: Step, lines: &Lines) {
    let lens = match step {
        Step::Patch { .. } => [basis.points(); 2],
        Step::Expand(values) => [values.len, basis.points()],
        Step::Collapse(values) => [basis.points(), values.len],
    };
    let lines = &Grids::new(lines, isa.lanes(), lens);
    match basis {
        Basis::Winograd(1) => {
            dispatch!(isa, simd => map_lines(simd, lines, [1, 1], #[inline(always)] |x: [_; 1]| x))
        }
        Basis::Winograd(4) => dispatch!(isa, simd => winograd::transform::<_, 4>(simd, step, lines)),
        Basis::Winograd(5) => dispatch!(isa, simd => winograd::transform::<_, 5>(simd, step, lines)),
        Basis::Winograd(6) => dispatch!(isa, simd => winograd::transform::<_, 6>(simd, step, lines)),
        Basis::Winograd(7) => dispatch!(isa, simd => winograd::transform::<_, 7>(simd, step, lines)),
        Basis::Winograd(_) => dispatch!(isa, simd => winograd::transform::<_, 8>(simd, step, lines)),
        Basis::Fourier(8) => dispatch!(isa, simd => fourier::transform::<_, 8>(simd, step, lines)),
        Basis::Fourier(_) => dispatch!(isa, simd => fourier::transform::<_, 16>(simd, step, lines)),
        Basis::StridedWinograd(4) => {
            dispatch!(isa, simd => strided::transform::<_, 4, 5, 9>(simd, step, lines))
        }
        Basis::StridedWinograd(_) => {
            dispatch!(isa, simd => strided::transform::<_, 7, 8, 15>(simd, step, lines))
        }
        Basis::StridedWinogradTaps(4) => {
            dispatch!(isa, simd => strided::transform_taps::<_, 5, 6>(simd, step, lines))
        }
        Basis::StridedWinogradTaps(_) => {
            dispatch!(isa, simd => strided::transform_taps::<_, 8, 9>(simd, step, lines))
        }
    }
}

/// Reads the first `lens[0]` of a line's `FROM` values, the rest being zero, and writes `lens[1]` results.
#[inline(always)]
fn map_lines<S: Simd, const FROM: usize, const TO: usize>(
    simd: S,
    lines: &Grids,
    lens: [usize; 2],
    map: impl Fn([S::Vector; FROM]) -> [S::Vector; TO],
) {
    map_fetched_lines(simd, lines, lens, 0, map);
}

/// The same, while it fetches as [`Step::Patch`] does.
#[inline(always)]
fn map_fetched_lines<S: Simd, const FROM: usize, const TO: usize>(
    simd: S,
    lines: &Grids,
    lens: [usize; 2],
    ahead: usize,
    map: impl Fn([S::Vector; FROM]) -> [S::Vector; TO],
) {
    let counts = lines.counts;
    let (source, target) = lines.sized::<S>(lens);
    for outer in 0..counts[0] {
        for inner in 0..counts[1] {
            if ahead != 0 {
                let mut elements = source.walk([outer, inner, 0, 0]);
                (0..lens[0]).for_each(|_| elements.step().prefetch(ahead));
            }
            for vector in 0..counts[2] {
                let mut line = [simd.zero(); FROM];
                let mut from = source.walk([outer, inner, vector, 0]);
                for index in 0..FROM {
                    if index < lens[0] {
                        line[index] = from.step().load(simd, 0);
                    }
                }
                let line = map(line);
                let mut to = target.walk([outer, inner, vector, 0]);
                for index in 0..TO {
                    if index < lens[1] {
                        to.step().store(simd, 0, line[index]);
                    }
                }
            }
        }
    }
}
