//! Where exact sums go, and what they become on their way.

use crate::kernels::epilogue::Epilogue;
use crate::kernels::quantise::{LONGEST_GROUP, Rounding};
use crate::simd::{Dst, Isa, Simd, Src, dispatch};

pub const SPARE_FLOATS: usize = LONGEST_GROUP;

#[derive(Clone, Copy)]
pub enum Results<'a> {
    /// The sums as they are.
    Integers(Dst<'a, i32>),
    Floats(Dst<'a>),
    Bytes(Dst<'a, u8>, Rounding),
}

/// A matrix of results, with the epilogue that floats and bytes get.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub results: Results<'a>,
    pub pitch: usize,
    pub epilogue: Epilogue<'a>,
}

/// Finished sums for some rows and columns of a target.
pub struct Sums<'a> {
    /// Rows of whole vectors.
    pub integers: Src<'a>,
    pub pitch: usize,
    pub first_row: usize,
    pub rows: usize,
    pub first_column: usize,
    pub columns: usize,
}

impl Target<'_> {
    /// `spare` has room for the sums, and for [`SPARE_FLOATS`] more.
    pub fn store(&self, isa: Isa, sums: &Sums, spare: Dst) {
        let Sums { rows, columns, .. } = *sums;
        let corner = sums.first_row * self.pitch + sums.first_column;
        let epilogue = self.epilogue.skip(sums.first_column, corner);
        // Rows that follow one another are one line.
        let joined = if columns == self.pitch { rows } else { 1 };
        let lines = (0..rows).step_by(joined);
        let len = joined * columns;
        let (floats, pitch) = match self.results {
            Results::Integers(to) => {
                for row in 0..rows {
                    to.skip(corner + row * self.pitch)
                        .copy_from(sums.integers.part(row * sums.pitch, columns).cast());
                }
                return;
            }
            Results::Floats(to) => (to.skip(corner), self.pitch),
            Results::Bytes(..) => (spare, columns),
        };
        dispatch!(isa, simd => to_floats(simd, sums, &epilogue, self.pitch, floats, pitch));
        for row in lines {
            let line = floats.part(row * pitch, len);
            if !epilogue.function.is_cheap() {
                epilogue.function.apply(isa, line.src(), line);
            }
            if let Results::Bytes(to, rounding) = self.results {
                rounding.apply(isa, floats.skip(row * pitch), to.part(corner + row * self.pitch, len));
            }
        }
    }
}

/// With all of the epilogue but a costly function.
#[inline(always)]
fn to_floats<S: Simd>(
    simd: S,
    sums: &Sums,
    epilogue: &Epilogue,
    residual_pitch: usize,
    to: Dst,
    pitch: usize,
) {
    let columns = to_floats_from::<S, 4>(simd, sums, epilogue, residual_pitch, (to, pitch), 0);
    let columns = to_floats_from::<S, 2>(simd, sums, epilogue, residual_pitch, (to, pitch), columns);
    let columns = to_floats_from::<S, 1>(simd, sums, epilogue, residual_pitch, (to, pitch), columns);
    if columns > 0 && columns < sums.columns {
        to_floats_from::<S, 1>(simd, sums, epilogue, residual_pitch, (to, pitch), sums.columns - S::LANES);
        return;
    }
    let Epilogue { scale, bias, residual, function } = *epilogue;
    // All the columns are less than a vector.
    for row in (0..sums.rows).filter(|_| columns == 0) {
        let mut value = simd.integers_to_floats(sums.integers.load(simd, row * sums.pitch));
        if let Some(scale) = scale {
            value = simd.mul(value, scale.load_or(simd, 0, value));
        }
        if let Some(bias) = bias {
            value = simd.add(value, bias.load_or(simd, 0, value));
        }
        if let Some(residual) = residual {
            value = simd
                .add(value, residual.part(row * residual_pitch, sums.columns).load_clipped(simd, 0, value));
        }
        to.part(row * pitch, sums.columns).store_clipped(simd, 0, function.if_cheap(simd, value));
    }
}

/// Takes `VECTORS` vectors of columns at a time, and gives the first column that is left.
#[inline(always)]
fn to_floats_from<S: Simd, const VECTORS: usize>(
    simd: S,
    sums: &Sums,
    epilogue: &Epilogue,
    residual_pitch: usize,
    (to, pitch): (Dst, usize),
    mut column: usize,
) -> usize {
    let Epilogue { scale, bias, residual, function } = *epilogue;
    let width = VECTORS * S::LANES;
    while column + width <= sums.columns {
        let mut scales = [simd.splat(1.0); VECTORS];
        let mut biases = [simd.splat(-0.0); VECTORS];
        if let Some(scale) = scale {
            scales = scale.load_vectors(simd, column);
        }
        if let Some(bias) = bias {
            biases = bias.load_vectors(simd, column);
        }
        let sources = sums.integers.skip(column).rows([(sums.rows, sums.pitch)], width);
        let targets = to.skip(column).rows([(sums.rows, pitch)], width);
        for row in 0..sums.rows {
            let mut values: [S::Vector; VECTORS] = sources.at([row]).load_vectors(simd, 0);
            for vector in 0..VECTORS {
                values[vector] = simd
                    .add(simd.mul(simd.integers_to_floats(values[vector]), scales[vector]), biases[vector]);
            }
            if let Some(residual) = residual {
                let terms: [S::Vector; VECTORS] = residual.load_vectors(simd, row * residual_pitch + column);
                values = each!(simd, vector < VECTORS => simd.add(values[vector], terms[vector]));
            }
            function.apply_if_cheap(simd, &mut values);
            targets.at([row]).store_vectors(simd, 0, values);
        }
        column += width;
    }
    column
}
