//! Sums whose error does not grow with their length.

use crate::simd::{Dst, Isa, Simd, Src, dispatch};

/// The sum of `rows` runs of `len` floats, `stride` apart.
pub fn sum_runs(isa: Isa, data: Src, rows: usize, stride: usize, len: usize) -> f64 {
    dispatch!(isa, simd => {
        let mut total = 0.0;
        for row in 0..rows {
            total += sum(simd, data.part(row * stride, len));
        }
        total
    })
}

#[inline(always)]
pub fn sum<S: Simd>(simd: S, data: Src) -> f64 {
    let block = 32 * S::LANES;
    let mut total = 0.0;
    for start in (0..data.len()).step_by(block) {
        let data = data.part(start, block.min(data.len() - start));
        let mut sums = [simd.zero(); 2];
        for at in (0..data.len() as isize).step_by(S::LANES) {
            sums = [sums[1], simd.add(sums[0], data.load_or(simd, at, simd.zero()))];
        }
        total += f64::from(simd.sum(simd.add(sums[0], sums[1])));
    }
    total
}

/// `output[i] = Σ data[row · stride + i]`, added in f64 and in the order of the rows.
pub fn sum_rows(isa: Isa, data: Src, rows: usize, stride: usize, output: Dst) {
    const BLOCK: usize = 256;
    dispatch!(isa, _simd => for start in (0..output.len()).step_by(BLOCK) {
        let len = BLOCK.min(output.len() - start);
        let mut totals = [0.0; BLOCK];
        for row in 0..rows {
            let row = data.part(row * stride + start, len);
            for index in 0..len {
                totals[index] += f64::from(row.get(index));
            }
        }
        let output = output.part(start, len);
        for index in 0..len {
            output.set(index, totals[index] as f32);
        }
    });
}
