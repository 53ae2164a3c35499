//! Ways to move bytes faster than one by one.

use crate::kernels::loops::{Loop, Loops};
use crate::kernels::typed::GROUP;
use crate::simd::{Dst, Grid, Isa, Simd, Src, dispatch};

/// Copies `rows` rows of `len` bytes. Each side comes with its pitch. Short rows take a few moves each, and no call.
pub fn copy_rows(rows: usize, len: usize, from: (Src<u8>, usize), to: (Dst<u8>, usize)) {
    /// The last piece of a row may overlap the one before.
    fn in_pieces<const PIECE: usize>(
        rows: usize,
        len: usize,
        from: Grid<u8, false, 1>,
        to: Grid<u8, true, 1>,
    ) {
        for first in (0..len).step_by(PIECE).map(|first| first.min(len - PIECE)) {
            (0..rows).for_each(|row| to.at([row]).set_array(first, from.at([row]).array::<PIECE>(first)));
        }
    }
    if from.1 == len && to.1 == len {
        return to.0.copy_from(from.0.part(0, rows * len));
    }
    let from = from.0.rows([(rows, from.1)], len);
    let to = to.0.rows([(rows, to.1)], len);
    match len {
        256.. => (0..rows).for_each(|row| to.at([row]).copy_from(from.at([row]))),
        32.. => in_pieces::<32>(rows, len, from, to),
        16.. => in_pieces::<16>(rows, len, from, to),
        8.. => in_pieces::<8>(rows, len, from, to),
        4.. => in_pieces::<4>(rows, len, from, to),
        _ => in_pieces::<1>(rows, len, from, to),
    }
}

/// Transposes a square at a time, with each byte widened to a lane.
pub fn transpose_bytes(isa: Isa, [line, across]: [Loop; 2], from: Src<u8>, to: Dst<u8>) {
    const NARROWED: usize = 4;
    dispatch!(isa, simd => {
        let side = simd.lanes();
        // The last square along each side may overlap the one before.
        for row in (0..across.len).step_by(side).map(|first| first.min(across.len - side)) {
            for column in (0..line.len).step_by(side).map(|first| first.min(line.len - side)) {
                let sources = from.skip(row + column * line.from).rows([(side, line.from)], side);
                let targets = to.skip(row * across.to + column).rows([(side, across.to)], side);
                let mut square = simd.square(simd.zero());
                for index in 0..side {
                    square[index] = sources.at([index]).load_bytes(simd, 0);
                }
                let square = simd.transpose(square);
                for first in (0..side).step_by(NARROWED) {
                    let rows = each!(simd, index < NARROWED => square[first + index]);
                    let words = simd.to_array(simd.narrow_to_bytes(rows));
                    for index in 0..NARROWED {
                        targets.at([first + index]).copy_from(Src::new(&words).cast().part(index * side, side));
                    }
                }
            }
        }
    });
}

/// One channel of an image's pixels. With a step that it knows, the compiler uses shuffles.
#[inline(always)]
pub fn pick_bytes<const STEP: usize>(planes: &Loops, [line, across]: [Loop; 2], from: Src<u8>, to: Dst<u8>) {
    planes.for_each(
        #[inline(always)]
        |source, target| {
            for index in 0..across.len {
                let bytes = from.skip(source + index * across.from);
                let picked = to.part(target + index * across.to, line.len);
                // The last pixel may lack its other channels.
                let whole = line.len.min(bytes.len() / STEP) / GROUP * GROUP;
                for first in (0..whole).step_by(GROUP) {
                    let pixels = bytes.hidden().skip(first * STEP).cast::<[u8; GROUP]>().array::<STEP>(0);
                    let mut group = [0; GROUP];
                    for pixel in 0..GROUP {
                        group[pixel] = pixels.as_flattened()[pixel * STEP];
                    }
                    picked.set_array(first, group);
                }
                (whole..line.len).for_each(|pixel| picked.set(pixel, bytes.get(pixel * STEP)));
            }
        },
    );
}
