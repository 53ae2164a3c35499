//! Where exact sums go, and what they become on their way.

use crate::kernels::epilogue::Epilogue;
use crate::kernels::quantise::Rounding;
use crate::simd::{Dst, Isa, Simd, Src, dispatch};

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

/// Where a pass over the sums writes.
#[derive(Clone, Copy)]
enum Sink<'a> {
    Floats(Dst<'a>),
    /// With the reciprocal of the scale. Multiplying by that may send a value next to a half the other way.
    Bytes(Dst<'a, u8>, Rounding, f32),
}

/// A pass with all of the epilogue but a costly function.
struct Pass<'a> {
    sums: &'a Sums<'a>,
    epilogue: Epilogue<'a>,
    residual_pitch: usize,
    sink: Sink<'a>,
    pitch: usize,
}

impl Target<'_> {
    /// `spare` has room for the sums.
    pub fn store(&self, isa: Isa, sums: &Sums, spare: Dst) {
        let Sums { rows, columns, .. } = *sums;
        let corner = sums.first_row * self.pitch + sums.first_column;
        let epilogue = self.epilogue.skip(sums.first_column, corner);
        let is_cheap = epilogue.function.is_cheap();
        let (sink, pitch) = match self.results {
            Results::Integers(to) => {
                for row in 0..rows {
                    to.skip(corner + row * self.pitch)
                        .copy_from(sums.integers.part(row * sums.pitch, columns).cast());
                }
                return;
            }
            Results::Floats(to) => (Sink::Floats(to.skip(corner)), self.pitch),
            Results::Bytes(to, rounding) if is_cheap && rounding.scale.recip().is_normal() => {
                (Sink::Bytes(to.skip(corner), rounding, rounding.scale.recip()), self.pitch)
            }
            Results::Bytes(..) => (Sink::Floats(spare), columns),
        };
        let pass = &Pass { sums, epilogue, residual_pitch: self.pitch, sink, pitch };
        dispatch!(isa, simd => pass.run(simd));
        let Sink::Floats(floats) = sink else { return };
        // Rows that follow one another are one line.
        let joined = if columns == self.pitch { rows } else { 1 };
        for row in (0..rows).step_by(joined) {
            let line = floats.part(row * pitch, joined * columns);
            if !is_cheap {
                epilogue.function.apply(isa, line.src(), line);
            }
            if let Results::Bytes(to, rounding) = self.results {
                rounding.quantise(isa, line.src(), to.part(corner + row * self.pitch, line.len()));
            }
        }
    }
}

impl Pass<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, simd: S) {
        let columns = self.sums.columns;
        if columns < S::LANES {
            return self.of_few_columns(simd);
        }
        let done = self.columns_from::<S, 4>(simd, 0);
        let mut done = self.columns_from::<S, 2>(simd, done);
        while done < columns {
            // The last vector may overlap the one before.
            done = self.columns_from::<S, 1>(simd, done.min(columns - S::LANES));
        }
    }

    #[inline(always)]
    fn of_few_columns<S: Simd>(&self, simd: S) {
        let Sums { integers, pitch, rows, columns, .. } = *self.sums;
        let Epilogue { scale, bias, residual, function } = self.epilogue;
        for row in 0..rows {
            let mut value = simd.integers_to_floats(integers.load(simd, row * pitch));
            if let Some(scale) = scale {
                value = simd.mul(value, scale.load_or(simd, 0, value));
            }
            if let Some(bias) = bias {
                value = simd.add(value, bias.load_or(simd, 0, value));
            }
            if let Some(residual) = residual {
                value = simd.add(
                    value,
                    residual.part(row * self.residual_pitch, columns).load_clipped(simd, 0, value),
                );
            }
            value = function.if_cheap(simd, value);
            match self.sink {
                Sink::Floats(to) => to.part(row * self.pitch, columns).store_clipped(simd, 0, value),
                Sink::Bytes(to, rounding, factor) => {
                    rounding.store_steps(
                        simd,
                        [simd.mul(value, simd.splat(factor))],
                        to.part(row * self.pitch, columns),
                    );
                }
            }
        }
    }

    /// Takes `VECTORS` vectors of columns at a time, and gives the first column that is left.
    #[inline(always)]
    fn columns_from<S: Simd, const VECTORS: usize>(&self, simd: S, mut column: usize) -> usize {
        let Self { sums: &Sums { integers, rows, columns, .. }, residual_pitch, sink, pitch, .. } = *self;
        let Epilogue { scale, bias, residual, function } = self.epilogue;
        let width = VECTORS * S::LANES;
        while column + width <= columns {
            let mut scales = [simd.splat(1.0); VECTORS];
            let mut biases = [simd.splat(-0.0); VECTORS];
            if let Some(scale) = scale {
                scales = scale.load_vectors(simd, column);
            }
            if let Some(bias) = bias {
                biases = bias.load_vectors(simd, column);
            }
            let sources = integers.skip(column).rows([(rows, self.sums.pitch)], width);
            for row in 0..rows {
                let mut values: [S::Vector; VECTORS] = sources.at([row]).load_vectors(simd, 0);
                for vector in 0..VECTORS {
                    let scaled = simd.mul(simd.integers_to_floats(values[vector]), scales[vector]);
                    values[vector] = simd.add(scaled, biases[vector]);
                }
                if let Some(residual) = residual {
                    let terms: [S::Vector; VECTORS] =
                        residual.load_vectors(simd, row * residual_pitch + column);
                    values = each!(simd, vector < VECTORS => simd.add(values[vector], terms[vector]));
                }
                function.apply_if_cheap(simd, &mut values);
                match sink {
                    Sink::Floats(to) => to.store_vectors(simd, row * pitch + column, values),
                    Sink::Bytes(to, rounding, factor) => {
                        let steps =
                            each!(simd, vector < VECTORS => simd.mul(values[vector], simd.splat(factor)));
                        rounding.store_steps(simd, steps, to.part(row * pitch + column, width));
                    }
                }
            }
            column += width;
        }
        column
    }
}
