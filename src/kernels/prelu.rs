//! PReLU on a block of elements whose slopes have been spelled out, one for each.
//!
//! The conversions are plain loops without branches, which the compiler vectorises for each instruction set.

use super::reduce::sum;
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};
use half::{bf16, f16, slice::HalfFloatSliceExt};

/// The most elements in a block.
pub const BLOCK: usize = 1024;

/// The longest running sum in f32, before its total moves on to f64.
pub const TERMS_IN_F32: usize = 16;

/// Room for two blocks while they are converted.
#[repr(align(64))]
pub struct Widened {
    floats: [[f32; BLOCK]; 2],
    halves: [f16; BLOCK],
}

impl Widened {
    pub fn new() -> Self {
        Self { floats: [[0.0; BLOCK]; 2], halves: [f16::ZERO; BLOCK] }
    }
}

/// Adding this rounds a small f32 to the nearest even integer, and leaves that in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// How a type of element is read and written as f32.
pub trait Convert: Copy + Send + Sync {
    /// The values as f32, in `buffer` if they need converting.
    fn widen<'a>(values: Src<'a, Self>, buffer: &'a mut [f32; BLOCK], halves: &mut [f16; BLOCK]) -> Src<'a>;

    /// `output = value · slope` where the widened input is not positive, and `value` elsewhere.
    /// `wide` holds the input and the values as f32.
    fn scale<S: Simd>(
        simd: S,
        wide: [Src; 2],
        values: Src<Self>,
        slopes: Src,
        output: Dst<Self>,
        halves: &mut [f16; BLOCK],
    );

    /// The input itself, if it needs no conversion.
    fn as_float_input(_input: Src<Self>) -> Option<Src> {
        None
    }

    /// The output itself, if it needs no conversion.
    #[inline(always)]
    fn as_floats(_output: Dst<Self>) -> Option<Dst> {
        None
    }
}

impl Convert for f32 {
    #[inline(always)]
    fn widen<'a>(values: Src<'a>, _: &'a mut [f32; BLOCK], _: &mut [f16; BLOCK]) -> Src<'a> {
        values
    }

    #[inline(always)]
    fn scale<S: Simd>(simd: S, wide: [Src; 2], _: Src, slopes: Src, output: Dst, _: &mut [f16; BLOCK]) {
        sweep::<S, false, true>(simd, wide, slopes, output, output, 0);
    }

    fn as_float_input(input: Src) -> Option<Src> {
        Some(input)
    }

    #[inline(always)]
    fn as_floats(output: Dst) -> Option<Dst> {
        Some(output)
    }
}

/// One pass that adds to the `sums`, scales the values into the `output`, or both.
#[inline(always)]
fn sweep<S: Simd, const SUMS: bool, const SCALES: bool>(
    simd: S,
    [input, values]: [Src; 2],
    slopes: Src,
    sums: Dst,
    output: Dst,
    ahead: usize,
) {
    let len = input.len();
    let zero = simd.zero();
    let axes = [(len / PANEL, PANEL)];
    let inputs = input.rows(axes, PANEL);
    let factors = values.rows(axes, PANEL);
    let weights = slopes.rows(axes, PANEL);
    let totals = sums.rows(axes, PANEL);
    let outputs = output.rows(axes, PANEL);
    for line in 0..len / PANEL {
        let input = inputs.at([line]);
        let values = factors.at([line]);
        let sums = totals.at([line]);
        let output = outputs.at([line]);
        if SUMS {
            input.prefetch(ahead);
            values.prefetch(ahead);
            output.prefetch(ahead);
        }
        for at in (0..PANEL).step_by(S::LANES) {
            let (term, scaled) =
                parts(simd, input.load(simd, at), values.load(simd, at), weights.at([line]).load(simd, at));
            if SUMS {
                sums.store(simd, at, simd.add(sums.load(simd, at), term));
            }
            if SCALES {
                output.store(simd, at, scaled);
            }
        }
    }
    for at in (len / PANEL * PANEL..len).step_by(S::LANES) {
        let (term, scaled) = parts(
            simd,
            input.load_or(simd, at as isize, zero),
            values.load_or(simd, at as isize, zero),
            slopes.load(simd, at),
        );
        if SUMS {
            sums.store(simd, at, simd.add(sums.load(simd, at), term));
        }
        if SCALES {
            output.store_clipped(simd, at, scaled);
        }
    }
}

/// The term of the slope's gradient, and the scaled value.
#[inline(always)]
fn parts<S: Simd>(simd: S, x: S::Vector, value: S::Vector, slope: S::Vector) -> (S::Vector, S::Vector) {
    let is_positive = simd.greater(x, simd.zero());
    (
        simd.select(is_positive, simd.zero(), simd.mul(x, value)),
        simd.select(is_positive, value, simd.mul(value, slope)),
    )
}

impl Convert for f16 {
    #[inline(always)]
    fn widen<'a>(values: Src<'a, f16>, buffer: &'a mut [f32; BLOCK], halves: &mut [f16; BLOCK]) -> Src<'a> {
        let len = values.len();
        Dst::new(halves).copy_from(values);
        halves[..len].convert_to_f32_slice(&mut buffer[..len]);
        Src::new(&buffer[..len])
    }

    #[inline(always)]
    fn scale<S: Simd>(
        simd: S,
        wide: [Src; 2],
        _: Src<f16>,
        slopes: Src,
        output: Dst<f16>,
        halves: &mut [f16; BLOCK],
    ) {
        let len = output.len();
        let mut products = [0.0; BLOCK];
        f32::scale(simd, wide, wide[1], slopes, Dst::new(&mut products[..len]), halves);
        halves[..len].convert_from_f32_slice(&products[..len]);
        output.copy_from(Src::new(&halves[..len]));
    }
}

/// Implements [`Convert`] from the conversion of one element and its product with a slope.
macro_rules! convert_each {
    ($type:ty, $widen:expr, $product:expr) => {
        impl Convert for $type {
            #[inline(always)]
            fn widen<'a>(
                values: Src<'a, Self>,
                buffer: &'a mut [f32; BLOCK],
                _: &mut [f16; BLOCK],
            ) -> Src<'a> {
                let buffer = &mut buffer[..values.len()];
                for index in 0..values.len() {
                    buffer[index] = $widen(values.get(index));
                }
                Src::new(buffer)
            }

            #[inline(always)]
            fn scale<S: Simd>(
                _: S,
                wide: [Src; 2],
                values: Src<Self>,
                slopes: Src,
                output: Dst<Self>,
                _: &mut [f16; BLOCK],
            ) {
                let len = output.len();
                let input = wide[0].part(0, len);
                let values = values.part(0, len);
                let slopes = slopes.part(0, len);
                // Through a buffer, because the compiler only vectorises stores that alias no load.
                let mut results = [<$type>::default(); BLOCK];
                let results = &mut results[..len];
                for index in 0..len {
                    let value = values.get(index);
                    let product = $product(values.get(index), slopes.get(index));
                    results[index] = if input.get(index) > 0.0 { value } else { product };
                }
                output.copy_from(Src::new(results));
            }
        }
    };
}

#[inline(always)]
fn widen_bf16(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

#[inline(always)]
fn bf16_product(value: bf16, slope: f32) -> bf16 {
    let product = widen_bf16(value) * slope;
    let rounded = product.to_bits().wrapping_add(0x7FFF + (product.to_bits() >> 16 & 1));
    bf16::from_bits((if product.is_nan() { product.to_bits() | 1 << 22 } else { rounded } >> 16) as u16)
}

/// The low bits of `product` rounded and saturated to `low..=high`, or 0 for NaN.
#[inline(always)]
fn small_integer(product: f32, low: f32, high: f32) -> u32 {
    (if product.is_nan() { 0.0 } else { product.clamp(low, high) } + ROUNDER).to_bits()
}

#[inline(always)]
fn i32_product(value: i32, slope: f32) -> i32 {
    let product = f64::from(value) * f64::from(slope);
    let saturated = if product.is_nan() { 0.0 } else { product.clamp(i32::MIN.into(), i32::MAX.into()) };
    (saturated + (3u64 << 51) as f64).to_bits() as i32
}

convert_each!(bf16, widen_bf16, bf16_product);
convert_each!(i32, |value: i32| value as f32, i32_product);
convert_each!(i8, f32::from, |value, slope: f32| small_integer(f32::from(value) * slope, -128.0, 127.0)
    as i8);
convert_each!(u8, f32::from, |value, slope: f32| small_integer(f32::from(value) * slope, 0.0, 255.0) as u8);

/// One block of a pass. The output is the pass with no `grads` and no `slope_sums`.
pub struct PreluBlock<'a, T> {
    pub input: Src<'a, T>,
    pub grads: Option<Src<'a, T>>,
    pub slopes: Src<'a>,
    pub result: Option<Dst<'a, T>>,
    /// Each element's `min(x, 0) · grad` is added to these.
    pub slope_sums: Option<Dst<'a>>,
    /// How far on the next block starts. The gradient jumps about, so it prefetches that.
    pub ahead: usize,
}

pub fn prelu<T: Convert>(isa: Isa, block: &PreluBlock<T>, widened: &mut Widened) {
    dispatch!(isa, simd => apply(simd, block, widened));
}

#[inline(always)]
fn apply<S: Simd, T: Convert>(simd: S, block: &PreluBlock<T>, widened: &mut Widened) {
    let Widened { floats: [first, second], halves } = widened;
    let input = T::widen(block.input, first, halves);
    let values = if let Some(grads) = block.grads { T::widen(grads, second, halves) } else { input };
    let wide = [input, values];
    let slopes = block.slopes;
    match (block.slope_sums, block.result.and_then(T::as_floats)) {
        (Some(sums), Some(output)) => {
            return sweep::<S, true, true>(simd, wide, slopes, sums, output, block.ahead);
        }
        (None, Some(output)) => return sweep::<S, false, true>(simd, wide, slopes, output, output, 0),
        // Before the result, which may overwrite either operand.
        (Some(sums), None) => sweep::<S, true, false>(simd, wide, slopes, sums, sums, block.ahead),
        (None, None) => {}
    }
    if let Some(result) = block.result {
        T::scale(simd, wide, block.grads.unwrap_or(block.input), slopes, result, halves);
    }
}

/// A run of floats that share one slope, and so need no table. With `grads` it returns the slope's gradient.
pub fn prelu_run(isa: Isa, input: Src, grads: Option<Src>, slope: f32, result: Option<Dst>) -> f64 {
    dispatch!(isa, simd => match grads {
        Some(grads) => run::<_, true>(simd, input, grads, slope, result),
        None => run::<_, false>(simd, input, input, slope, result),
    })
}

#[inline(always)]
fn run<S: Simd, const SUMS: bool>(simd: S, input: Src, values: Src, slope: f32, result: Option<Dst>) -> f64 {
    const UNROLL: usize = 4;
    const AHEAD: usize = 512;
    let len = input.len();
    let step = UNROLL * S::LANES;
    let slope = simd.splat(slope);
    let zero = simd.zero();
    let axes = [(len / step, step)];
    let mut total = 0.0;
    let mut sums = [zero; UNROLL];
    let inputs = input.rows(axes, step);
    let factors = values.rows(axes, step);
    let outputs = result.map(|result| result.rows(axes, step));
    // Prefetching a third stream as well only slows the gradient down.
    let second = if SUMS { values } else { result.map_or(input, Dst::src) };
    // With AVX-512, prefetching slows Zen 5 down by far more than it speeds Skylake up.
    let prefetched_lines = if S::LANES < PANEL { step / PANEL } else { 0 };
    for index in 0..len / step {
        for line in 0..prefetched_lines {
            let at = index * step + line * PANEL;
            input.prefetch(at + if SUMS { AHEAD } else { AHEAD / 2 });
            second.prefetch(at + AHEAD);
        }
        let mut scaled = [zero; UNROLL];
        for vector in 0..UNROLL {
            let at = vector * S::LANES;
            let (term, value) =
                parts(simd, inputs.at([index]).load(simd, at), factors.at([index]).load(simd, at), slope);
            (sums[vector], scaled[vector]) = (simd.add(sums[vector], term), value);
        }
        if let Some(outputs) = outputs {
            for vector in 0..UNROLL {
                outputs.at([index]).store(simd, vector * S::LANES, scaled[vector]);
            }
        }
        if SUMS && ((index + 1).is_multiple_of(TERMS_IN_F32) || index + 1 == len / step) {
            total += f64::from(simd.sum(simd.add(simd.add(sums[0], sums[1]), simd.add(sums[2], sums[3]))));
            sums = [zero; UNROLL];
        }
    }
    for at in (len / step * step..len).step_by(S::LANES) {
        let (term, value) = parts(
            simd,
            input.load_or(simd, at as isize, zero),
            values.load_or(simd, at as isize, zero),
            slope,
        );
        if let Some(result) = result {
            result.store_clipped(simd, at, value);
        }
        total += if SUMS { f64::from(simd.sum(term)) } else { 0.0 };
    }
    total
}

/// The output of equal runs that follow each other, each with its own slope and at least a panel long.
pub fn prelu_short_runs(isa: Isa, input: Src, slopes: Src, result: Dst) {
    dispatch!(isa, simd => short_runs(simd, input, slopes, result));
}

#[inline(always)]
fn short_runs<S: Simd>(simd: S, input: Src, slopes: Src, result: Dst) {
    let len = input.len() / slopes.len();
    let axes = [(slopes.len(), len), (len / S::LANES, S::LANES)];
    let inputs = input.rows(axes, S::LANES);
    let outputs = result.rows(axes, S::LANES);
    for index in 0..slopes.len() {
        let slope = simd.splat(slopes.get(index));
        // The last vector overlaps the others. It is read first, as the result may be the input.
        let tail_at = (index + 1) * len - S::LANES;
        let tail = input.load(simd, tail_at);
        for vector in 0..len / S::LANES {
            let x = inputs.at([index, vector]).load(simd, 0);
            outputs.at([index, vector]).store(simd, 0, parts(simd, x, x, slope).1);
        }
        result.store(simd, tail_at, parts(simd, tail, tail, slope).1);
    }
}

/// Repeats each slope `run` times. The table needs room for a vector after the last.
pub fn repeat_each(isa: Isa, slopes: Src, run: usize, table: Dst) {
    dispatch!(isa, simd => for index in 0..slopes.len() {
        for at in (0..run).step_by(lanes(simd)) {
            table.store(simd, index * run + at, simd.splat(slopes.get(index)));
        }
    });
}

fn lanes<S: Simd>(_: S) -> usize {
    S::LANES
}

/// The transpose of [`repeat_each`], added to `totals`.
pub fn add_runs(isa: Isa, table: Src, run: usize, totals: &mut [f64]) {
    dispatch!(isa, simd => for (index, total) in totals.iter_mut().enumerate() {
        *total += sum(simd, table.part(index * run, run));
    });
}
