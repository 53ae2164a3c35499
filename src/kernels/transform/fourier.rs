//! Real Fourier transforms of 8 and 16 points.
//!
//! The spectrum of `N` real values is stored as `N` reals: `[X₀, X_{N/2}, re X₁, im X₁, re X₂, …]`.
//! In a two-dimensional spectrum, lines 0 and 1 have that form. Each later pair of lines holds the real and
//! the imaginary parts of `N` complex values.

use super::{Grids, Step, Term, map_fetched_lines, map_lines};
use crate::simd::Simd;
use std::f32::consts::FRAC_1_SQRT_2;

pub fn terms(points: usize) -> &'static [Term] {
    static EIGHT: [Term; 2 * 64 - 4] = products(8);
    static SIXTEEN: [Term; 2 * 256 - 4] = products(16);
    if points == 8 { &EIGHT } else { &SIXTEEN }
}

/// `C = A · conj(B)` at every frequency, in real products.
const fn products<const TERMS: usize>(points: usize) -> [Term; TERMS] {
    let mut terms = [Term::SINGLE[0]; TERMS];
    let mut count = 0;
    let mut position = 0;
    while position < points * points {
        let line = position / points;
        let column = position % points;
        let re = position as u8;
        if line < 2 && column < 2 {
            terms[count] = Term { a: re, b: re, c: re, continues: false, subtracts: false };
            count += 1;
        } else if if line < 2 { column } else { line } % 2 == 0 {
            let im = re + if line < 2 { 1 } else { points as u8 };
            terms[count] = Term { a: re, b: re, c: re, continues: false, subtracts: false };
            terms[count + 1] = Term { a: im, b: re, c: im, continues: false, subtracts: false };
            terms[count + 2] = Term { a: im, b: im, c: re, continues: true, subtracts: false };
            terms[count + 3] = Term { a: re, b: im, c: im, continues: true, subtracts: true };
            count += 4;
        }
        position += 1;
    }
    terms
}

/// Cosine and sine of `k / 16` of a turn.
const TURNS: [(f32, f32); 4] =
    [(1.0, 0.0), (0.923_879_5, 0.382_683_43), (FRAC_1_SQRT_2, FRAC_1_SQRT_2), (0.382_683_43, 0.923_879_5)];

/// Merges spectra of `SIZE / 2` points into spectra of `SIZE`. Spectrum `j` is that of every value whose
/// index leaves the remainder `j` when divided by the number of spectra.
#[inline(always)]
fn merge<S: Simd, const N: usize, const SIZE: usize>(simd: S, x: [S::Vector; N]) -> [S::Vector; N] {
    let mut y = x;
    for j in 0..N / SIZE {
        let even = j * SIZE / 2;
        let odd = j * SIZE / 2 + N / 2;
        let out = j * SIZE;
        (y[out], y[out + 1]) = (simd.add(x[even], x[odd]), simd.sub(x[even], x[odd]));
        if SIZE > 2 {
            (y[out + SIZE / 2], y[out + SIZE / 2 + 1]) = (x[even + 1], x[odd + 1]);
        }
        for k in 1..SIZE / 4 {
            let (cos, sin) = TURNS[k * 16 / SIZE];
            let even = even + 2 * k;
            let odd = odd + 2 * k;
            let low = out + 2 * k;
            let high = out + SIZE - 2 * k;
            let re = simd.scale_add(x[odd + 1], -sin, simd.mul(x[odd], simd.splat(cos)));
            let im = simd.scale_add(x[odd], sin, simd.mul(x[odd + 1], simd.splat(cos)));
            (y[low], y[low + 1]) = (simd.add(x[even], re), simd.add(x[even + 1], im));
            (y[high], y[high + 1]) = (simd.sub(x[even], re), simd.sub(im, x[even + 1]));
        }
    }
    y
}

/// The transpose of [`merge`].
#[inline(always)]
fn split<S: Simd, const N: usize, const SIZE: usize>(simd: S, y: [S::Vector; N]) -> [S::Vector; N] {
    let mut x = y;
    for j in 0..N / SIZE {
        let even = j * SIZE / 2;
        let odd = j * SIZE / 2 + N / 2;
        let out = j * SIZE;
        (x[even], x[odd]) = (simd.add(y[out], y[out + 1]), simd.sub(y[out], y[out + 1]));
        if SIZE > 2 {
            (x[even + 1], x[odd + 1]) = (y[out + SIZE / 2], y[out + SIZE / 2 + 1]);
        }
        for k in 1..SIZE / 4 {
            let (cos, sin) = TURNS[k * 16 / SIZE];
            let even = even + 2 * k;
            let odd = odd + 2 * k;
            let low = out + 2 * k;
            let high = out + SIZE - 2 * k;
            let re = simd.sub(y[low], y[high]);
            let im = simd.add(y[low + 1], y[high + 1]);
            (x[even], x[even + 1]) = (simd.add(y[low], y[high]), simd.sub(y[low + 1], y[high + 1]));
            x[odd] = simd.scale_add(im, sin, simd.mul(re, simd.splat(cos)));
            x[odd + 1] = simd.scale_add(re, -sin, simd.mul(im, simd.splat(cos)));
        }
    }
    x
}

#[inline(always)]
fn forward<S: Simd, const N: usize>(simd: S, x: [S::Vector; N]) -> [S::Vector; N] {
    merge::<S, N, 16>(simd, merge::<S, N, 8>(simd, merge::<S, N, 4>(simd, merge::<S, N, 2>(simd, x))))
}

#[inline(always)]
fn transposed<S: Simd, const N: usize>(simd: S, y: [S::Vector; N]) -> [S::Vector; N] {
    split::<S, N, 2>(simd, split::<S, N, 4>(simd, split::<S, N, 8>(simd, split::<S, N, 16>(simd, y))))
}

#[inline(always)]
pub fn transform<S: Simd, const N: usize>(simd: S, step: Step, lines: &Grids) {
    match (step, lines.across_points) {
        (Step::Collapse(values), false) => {
            map_lines(
                simd,
                lines,
                [N, values.len],
                #[inline(always)]
                |line| transposed::<S, N>(simd, line),
            );
        }
        (Step::Collapse(values), true) => collapse_pairs::<S, N>(simd, lines, values.len),
        (_, across_points) => {
            let (len, scale) = if let Step::Expand(values) = step {
                (values.len, None)
            } else {
                (N, Some(1.0 / (N * N) as f32))
            };
            if across_points {
                expand_pairs::<S, N>(simd, lines, len, scale);
            } else {
                map_fetched_lines(
                    simd,
                    lines,
                    [len, N],
                    if let Step::Patch { ahead } = step { ahead } else { 0 },
                    #[inline(always)]
                    |line| forward::<S, N>(simd, line),
                );
            }
        }
    }
}

/// The patch carries the `scale` that makes the transposed transform the inverse one. A complex value
/// gets twice that, because it also stands for its conjugate.
#[inline(always)]
fn expand_pairs<S: Simd, const N: usize>(simd: S, lines: &Grids, len: usize, scale: Option<f32>) {
    let (source, target) = lines.sized::<S>([len, N]);
    for line in (0..N).step_by(2) {
        for inner in 0..lines.counts[1] {
            for vector in 0..lines.counts[2] {
                let mut p = [simd.zero(); N];
                let mut q = [simd.zero(); N];
                let mut from =
                    [source.walk([line, inner, vector, 0]), source.walk([line + 1, inner, vector, 0])];
                let mut to =
                    [target.walk([line, inner, vector, 0]), target.walk([line + 1, inner, vector, 0])];
                for index in 0..N {
                    if index < len {
                        p[index] = from[0].step().load(simd, 0);
                        q[index] = from[1].step().load(simd, 0);
                    }
                }
                let mut p = forward(simd, p);
                let mut q = forward(simd, q);
                if line > 0 {
                    // The frequencies k and −k of `p + i·q`.
                    for k in 1..N / 2 {
                        let pr = p[2 * k];
                        let pi = p[2 * k + 1];
                        let qr = q[2 * k];
                        let qi = q[2 * k + 1];
                        (p[2 * k], q[2 * k]) = (simd.sub(pr, qi), simd.add(qr, pi));
                        (p[2 * k + 1], q[2 * k + 1]) = (simd.add(pr, qi), simd.sub(qr, pi));
                    }
                }
                for index in 0..N {
                    if let Some(scale) = scale {
                        let weight = simd.splat(if line == 0 && index < 2 { scale } else { 2.0 * scale });
                        (p[index], q[index]) = (simd.mul(p[index], weight), simd.mul(q[index], weight));
                    }
                    to[0].step().store(simd, 0, p[index]);
                    to[1].step().store(simd, 0, q[index]);
                }
            }
        }
    }
}

/// The transpose of [`expand_pairs`].
#[inline(always)]
fn collapse_pairs<S: Simd, const N: usize>(simd: S, lines: &Grids, len: usize) {
    let (source, target) = lines.sized::<S>([N, len]);
    for line in (0..N).step_by(2) {
        for inner in 0..lines.counts[1] {
            for vector in 0..lines.counts[2] {
                let mut p = [simd.zero(); N];
                let mut q = [simd.zero(); N];
                let mut from =
                    [source.walk([line, inner, vector, 0]), source.walk([line + 1, inner, vector, 0])];
                let mut to =
                    [target.walk([line, inner, vector, 0]), target.walk([line + 1, inner, vector, 0])];
                for index in 0..N {
                    p[index] = from[0].step().load(simd, 0);
                    q[index] = from[1].step().load(simd, 0);
                }
                if line > 0 {
                    for k in 1..N / 2 {
                        let re = p[2 * k];
                        let re_minus = p[2 * k + 1];
                        let im = q[2 * k];
                        let im_minus = q[2 * k + 1];
                        (p[2 * k], p[2 * k + 1]) = (simd.add(re, re_minus), simd.sub(im, im_minus));
                        (q[2 * k], q[2 * k + 1]) = (simd.add(im, im_minus), simd.sub(re_minus, re));
                    }
                }
                let p = transposed(simd, p);
                let q = transposed(simd, q);
                for index in 0..N {
                    if index < len {
                        to[0].step().store(simd, 0, p[index]);
                        to[1].step().store(simd, 0, q[index]);
                    }
                }
            }
        }
    }
}
