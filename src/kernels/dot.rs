//! Dot products of a few vectors with the rows of a matrix, which is read once and never packed.

use super::gemm::Gemm;
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

/// A weight as it is stored.
pub trait Weight: Copy + Send + Sync {
    /// Whether [`Weight::load`] gets some weights wrong, which it then reads as not finite.
    const LOAD_MAY_OVERFLOW: bool;
    fn load<S: Simd>(simd: S, weights: Src<Self>) -> S::Vector;
    fn value(self) -> f32;
}

impl Weight for f32 {
    const LOAD_MAY_OVERFLOW: bool = false;

    #[inline(always)]
    fn load<S: Simd>(simd: S, weights: Src) -> S::Vector {
        weights.load(simd, 0)
    }

    #[inline(always)]
    fn value(self) -> f32 {
        self
    }
}

/// A half in Arm's alternative format, where the exponent 31 is an ordinary one.
impl Weight for u16 {
    const LOAD_MAY_OVERFLOW: bool = true;

    #[inline(always)]
    fn load<S: Simd>(simd: S, weights: Src<u16>) -> S::Vector {
        weights.load_halves(simd, 0)
    }

    #[inline(always)]
    fn value(self) -> f32 {
        let sign = u32::from(self & 0x8000) << 16;
        let bits = u32::from(self & 0x7FFF);
        let subnormal = (bits as f32 / (1 << 24) as f32).to_bits();
        f32::from_bits(sign | if bits < 0x400 { subnormal } else { (bits << 13) + ((127 - 15) << 23) })
    }
}

/// `output[vector · output_stride + row] = inputs[vector] · weights[row]`, all of them `len` long.
pub struct Dots<'a, W> {
    pub len: usize,
    pub rows: usize,
    pub vectors: usize,
    pub weights: Src<'a, W>,
    pub weight_stride: usize,
    pub inputs: Src<'a>,
    pub input_stride: usize,
    pub output: Dst<'a>,
    pub output_stride: usize,
}

/// Rows that are worked on together, whatever the number of vectors.
pub const ROW_UNIT: usize = 12;

/// In such rows, as in attention's keys, adding up the lanes is most of the work.
const MAX_SHORT_LEN: usize = 128;

pub fn dots(isa: Isa, dots: &Dots<f32>) {
    if dots.len <= MAX_SHORT_LEN && dots.len.is_multiple_of(isa.lanes()) && dots.rows >= isa.lanes() {
        return dispatch!(isa, simd => of_short_rows(simd, dots));
    }
    match dots.vectors {
        1 => dispatch!(isa, simd => sweep::<_, _, 4, 1>(simd, dots)),
        2 => dispatch!(isa, simd => sweep::<_, _, 4, 2>(simd, dots)),
        _ => dispatch!(isa, simd => sweep::<_, _, 3, 4>(simd, dots)),
    }
}

pub fn dots_with_halves(isa: Isa, dots: &Dots<u16>) {
    dispatch!(isa, simd => sweep::<_, _, 8, 1>(simd, dots));
}

/// Gives `product` `count` more columns, whose B is the rows of `vectors`. `sums` is scratch memory for them.
/// A and C are row-major.
pub fn append_columns(isa: Isa, product: &Gemm, vectors: Src, count: usize, sums: Dst) {
    let Gemm { rows, columns, depth, a, c, epilogue, .. } = *product;
    if count > 0 {
        let job = Dots {
            len: depth,
            rows,
            vectors: count,
            weights: a.data,
            weight_stride: a.row,
            inputs: vectors,
            input_stride: depth,
            output: sums,
            output_stride: rows,
        };
        dots(isa, &job);
    }
    dispatch!(isa, simd => for column in 0..count {
        for row in 0..rows {
            let target = c.data.part(row * c.row + columns + column, 1);
            let sum = sums.get(column * rows + row) + epilogue.bias_of(row);
            let sum = if product.accumulate { sum + target.get(0) } else { sum };
            target.set(0, simd.to_array(epilogue.function.if_cheap(simd, simd.splat(sum)))[0]);
        }
    });
}

/// Takes a row for each lane, and adds up all their sums together, in the order that [`block`] does.
#[inline(always)]
fn of_short_rows<S: Simd>(simd: S, dots: &Dots<f32>) {
    /// In blocks of rows.
    const FETCH_DISTANCE: usize = 2;
    let steps = (dots.len / S::LANES, S::LANES);
    let inputs = dots.inputs.rows([(dots.vectors, dots.input_stride), steps], S::LANES);
    // The last block may overlap the one before.
    for first in (0..dots.rows).step_by(S::LANES).map(|first| first.min(dots.rows - S::LANES)) {
        let weights = dots.weights.skip(first * dots.weight_stride);
        let weights = weights.rows([steps, (S::LANES, dots.weight_stride)], S::LANES);
        for vector in 0..dots.vectors {
            let mut sums = simd.square(simd.zero());
            for step in 0..steps.0 {
                let input = inputs.at([vector, step]).load(simd, 0);
                let mut rows = weights.walk([step, 0]);
                for row in 0..S::LANES {
                    let own = rows.step();
                    if vector == 0 {
                        own.prefetch(FETCH_DISTANCE * S::LANES * dots.weight_stride);
                    }
                    sums[row] = simd.mul_add(own.load(simd, 0), input, sums[row]);
                }
            }
            const HALVINGS: usize = PANEL.ilog2() as usize;
            unrolled!(halving in 0..HALVINGS, {
                for pair in 0..S::LANES >> (halving + 1) {
                    sums[pair] = add_pairs(simd, sums[2 * pair], sums[2 * pair + 1]);
                }
            });
            dots.output.store(simd, vector * dots.output_stride + first, simd.add(simd.zero(), sums[0]));
        }
    }
}

/// Steps that one running sum takes, which bounds its error.
const MAX_STEPS: usize = 512;

/// A register block takes rows that lie far apart, so that each of its streams runs on into the next row.
/// Its spare rows and vectors repeat the last one.
#[inline(always)]
fn sweep<S: Simd, W: Weight, const ROWS: usize, const VECTORS: usize>(simd: S, dots: &Dots<W>) {
    let Dots { len, rows, vectors, weight_stride, output_stride, .. } = *dots;
    let outputs = dots.output.rows([(vectors, output_stride), (rows, 1)], 1);
    let apart = rows.div_ceil(ROWS);
    // Long distances of an even number of rows can collide in the way predictor of AMD's level-1 cache.
    let apart = apart | usize::from(apart > 64);
    let all_weights = dots.weights.rows([(rows, weight_stride)], len);
    let all_inputs = dots.inputs.rows([(vectors, dots.input_stride)], len);
    for row in 0..apart {
        let mut weights = [all_weights.at([row]); ROWS];
        for index in 1..ROWS {
            weights[index] = all_weights.at([(row + index * apart).min(rows - 1)]);
        }
        for vector in (0..vectors).step_by(VECTORS) {
            let mut inputs = [all_inputs.at([vector]); VECTORS];
            for index in 1..VECTORS {
                inputs[index] = all_inputs.at([(vector + index).min(vectors - 1)]);
            }
            let totals = block(simd, len, &weights, &inputs);
            for v in 0..VECTORS {
                for r in 0..ROWS {
                    if vector + v < vectors && row + r * apart < rows {
                        let wrong = W::LOAD_MAY_OVERFLOW && !totals[v][r].is_finite();
                        let total = if wrong { plain_dot(weights[r], inputs[v]) } else { totals[v][r] };
                        outputs.at([vector + v, row + r * apart]).set(0, total);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn block<S: Simd, W: Weight, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    len: usize,
    weights: &[Src<W>; ROWS],
    inputs: &[Src; VECTORS],
) -> [[f32; ROWS]; VECTORS] {
    let mut totals = [[0.0; ROWS]; VECTORS];
    let steps = len / S::LANES;
    let mut first = 0;
    while first < steps {
        let mut sums = [[simd.zero(); ROWS]; VECTORS];
        let end = steps.min(first + MAX_STEPS);
        for step in first..end {
            let mut values = [simd.zero(); ROWS];
            for r in 0..ROWS {
                values[r] = W::load(simd, weights[r].rows([(steps, S::LANES)], S::LANES).at([step]));
            }
            for v in 0..VECTORS {
                let input = inputs[v].rows([(steps, S::LANES)], S::LANES).at([step]).load(simd, 0);
                for r in 0..ROWS {
                    sums[v][r] = simd.mul_add(values[r], input, sums[v][r]);
                }
            }
        }
        for (sums, totals) in
            sums.as_flattened().chunks_exact(4).zip(totals.as_flattened_mut().chunks_exact_mut(4))
        {
            let mut lanes =
                add_pairs(simd, add_pairs(simd, sums[0], sums[1]), add_pairs(simd, sums[2], sums[3]));
            for _ in 2..S::LANES.ilog2() {
                lanes = add_pairs(simd, lanes, lanes);
            }
            totals.iter_mut().zip(simd.to_array(lanes)).for_each(|(total, sum)| *total += sum);
        }
        first = end;
    }
    for at in steps * S::LANES..len {
        for v in 0..VECTORS {
            for r in 0..ROWS {
                totals[v][r] += weights[r].get(at).value() * inputs[v].get(at);
            }
        }
    }
    totals
}

/// The sums of neighbouring lanes: those of `a`, and then those of `b`.
#[inline(always)]
fn add_pairs<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
    simd.add(simd.evens(a, b), simd.odds(a, b))
}

#[cold]
fn plain_dot<W: Weight>(weights: Src<W>, input: Src) -> f32 {
    (0..input.len()).map(|at| f64::from(weights.get(at).value()) * f64::from(input.get(at))).sum::<f64>()
        as f32
}
