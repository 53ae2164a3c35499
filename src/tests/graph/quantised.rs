//! Products of bytes against plain integers, bit for bit, and those with codes against f64.

use super::*;
use crate::graph::operators::{Centred, CodedWeights, Filter, Quantisation};
use crate::kernels::bytes::{ByteBlock, MAX_PARTS, QUAD, multiply_bytes, multiply_quads_by};
use crate::simd::{Dst, Multiplier, PANEL, Simd, Src, TILE_ROWS, dispatch};
use ElementType::{I8, U8};

/// What `vpdpbusd` does, or `sdot` if the first operand is signed, in plain arithmetic.
#[derive(Clone, Copy)]
struct ModelOfQuads<S>(S, bool);

impl<S: Simd> Multiplier<S> for ModelOfQuads<S> {
    #[inline(always)]
    fn enter<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.enter(kernel)
    }

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(never)]
    fn mul_add(self, a: S::Vector, b: S::Vector, sums: S::Vector) -> S::Vector {
        let [a, b, sums] = [a, b, sums].map(|vector| self.0.to_array(vector).map(f32::to_bits));
        let product =
            |(a, b): (u8, u8)| if self.1 { i32::from(a as i8) } else { i32::from(a) } * i32::from(b as i8);
        let sum = |lane: usize| {
            a[lane].to_le_bytes().into_iter().zip(b[lane].to_le_bytes()).map(product).sum::<i32>()
        };
        self.0
            .vector_of(&std::array::from_fn(|lane| f32::from_bits(sums[lane].wrapping_add_signed(sum(lane)))))
    }
}

/// Whole numbers from the lowest of a type of bytes to its highest.
fn bytes(values: &mut [f64], element: ElementType) {
    let lowest = if element == U8 { 0.0 } else { -128.0 };
    values.iter_mut().for_each(|value| *value = ((*value + 1.0) * 128.0).floor().min(255.0) + lowest);
}

#[test]
fn each_form_of_the_kernel_is_exact_for_any_tail_and_for_extremes() {
    let tails = (1..=70).map(|columns| ([1 + columns % 13, 1 + columns % 5, columns], None));
    let largest_depth = i32::MAX as usize / (255 * 128) / QUAD;
    let extremes =
        [127, -128].map(|weight| ([4, if is_emulated() { 99 } else { largest_depth }, 3], Some(weight)));
    for ([rows, quads, columns], extreme) in tails.chain(extremes) {
        let stored = columns.next_multiple_of(PANEL);
        let random =
            |len: usize, seed| uniform(len, seed).into_iter().map(|value| (value * 128.0).floor() as i8);
        let a: Vec<u8> =
            random(rows * quads * QUAD, 1).map(|byte| extreme.map_or(byte as u8, |_| 255)).collect();
        let b: Vec<i8> = random(stored * quads * QUAD, 2).map(|byte| extreme.unwrap_or(byte)).collect();
        let weight = |column: usize, depth: usize| {
            i32::from(
                b[((column / PANEL * quads + depth / QUAD) * PANEL + column % PANEL) * QUAD + depth % QUAD],
            )
        };
        let column_sums: Vec<i32> =
            (0..stored).map(|column| (0..quads * QUAD).map(|depth| weight(column, depth)).sum()).collect();
        let zero = if extreme.is_some() { 0 } else { [0, 255, 77][columns % 3] };
        let sum = |at: usize| {
            (0..quads * QUAD)
                .map(|depth| {
                    (i32::from(a[at / columns * quads * QUAD + depth]) - zero) * weight(at % columns, depth)
                })
                .sum()
        };
        let wanted: Vec<i32> = (0..rows * columns).map(sum).collect();
        for (context, model) in
            contexts().flat_map(|context| [None, Some(false), Some(true)].map(|model| (context, model)))
        {
            let mut got = vec![0; wanted.len()];
            let mut staged = vec![0; MAX_PARTS * TILE_ROWS * quads];
            let block = &ByteBlock {
                rows,
                columns,
                quads,
                a: Src::new(&a).cast(),
                zero,
                b: Src::new(&b).cast(),
                column_sums: Src::new(&column_sums),
                c: Dst::new(&mut got).cast(),
                c_row: columns,
                staged: Dst::new(&mut staged),
            };
            match model {
                Some(is_signed) => {
                    dispatch!(context.isa, simd => multiply_quads_by(ModelOfQuads(simd, is_signed), is_signed, block))
                }
                None => multiply_bytes(context.isa, block),
            }
            assert_eq!(got, wanted, "{:?}, {model:?}: {rows}×{quads}×{columns}", context.isa);
        }
    }
}

#[test]
fn products_of_each_pairing_of_signs_are_exact() {
    for types in [[U8, I8], [U8, U8], [I8, I8], [I8, U8]] {
        let build: Build = &|graph, x| {
            let mut centred = |side: usize| {
                Ok::<_, crate::graph::ModelError>(Centred {
                    bytes: ops::cast(graph, x[side], types[side])?,
                    zero: x[2 + side],
                })
            };
            let [a, b] = [centred(0)?, centred(1)?];
            ops::integer_matmul(graph, a, b)
        };
        let mut case = Case { limit: 0.0, ..Case::new(&[&[2, 11, 37], &[37, 75], &[], &[75]], build) };
        case.inputs
            .iter_mut()
            .zip(types.into_iter().cycle())
            .for_each(|(input, element)| bytes(&mut input.values, element));
        case.check(|x, at| {
            (0..37)
                .map(|k| {
                    (x[0].at(&[at[0], at[1], k]) - x[2].values[0]) * (x[1].at(&[k, at[2]]) - x[3].at(at))
                })
                .sum()
        });
    }
}

#[test]
fn a_convolution_between_conversions_takes_bytes_and_pads_with_the_zero_point() {
    const ZERO: f64 = 200.0;
    let build: Build = &|graph, x| {
        let mut floats = |x: Value, element, zero: f64| {
            let quantisation = Quantisation {
                scale: ops::scalar(graph, 0.5)?,
                zero: ops::number(graph, element, Side::Fixed(zero as i64))?,
            };
            ops::cast(graph, x, element).and_then(|bytes| ops::dequantise(graph, bytes, quantisation))
        };
        let [image, kernel] = [floats(x[0], U8, ZERO)?, floats(x[1], I8, 0.0)?];
        let padding = Side::of_sizes(&[1, 2]);
        let filter = Filter {
            groups: 1,
            stride: vec![2, 1],
            dilation: vec![1, 2],
            padding_before: padding.clone(),
            padding_after: padding,
            output_padding: None,
        };
        ops::convolve(graph, image, kernel, None, filter)
    };
    let mut case = Case { limit: 0.0, ..Case::new(&[&[2, 5, 7, 6], &[19, 5, 3, 3]], build) };
    case.inputs.iter_mut().zip([U8, I8]).for_each(|(input, element)| bytes(&mut input.values, element));
    assert!(case.steps(Arrangement::LastAndSteady).contains("byte"));
    case.check(|x, at| {
        let product = |tap: Vec<usize>| {
            let row = (2 * at[2] + tap[1]).checked_sub(1).filter(|&row| row < 7)?;
            let column = (at[3] + 2 * tap[2]).checked_sub(2).filter(|&column| column < 6)?;
            Some(
                (x[0].at(&[at[0], tap[0], row, column]) - ZERO) * x[1].at(&[at[1], tap[0], tap[1], tap[2]])
                    / 4.0,
            )
        };
        indices(&[5, 3, 3]).filter_map(product).sum()
    });
}

#[test]
fn codes_in_blocks_are_right_for_few_rows_and_for_many() {
    const COLUMNS: usize = 53;
    let cases = [
        (4, 32, 160, 1, false),
        (4, 16, 41, 3, true),
        (8, 16, 70, 2, false),
        (4, 128, 200, 7, true),
        (8, 32, 96, 14, false),
    ];
    for ((bits, block, depth, rows, has_zeros), may_round) in
        cases.into_iter().flat_map(|case| [(case, false), (case, true)])
    {
        let blocks = usize::div_ceil(depth, block);
        let build: Build = &|graph, x| {
            let weights = CodedWeights {
                bits,
                may_round,
                codes: ops::cast(graph, x[1], U8)?,
                scales: x[2],
                zeros: has_zeros.then_some(x[3]),
            };
            ops::coded_matmul(graph, x[0], weights)
        };
        let mut case = Case::new(
            &[&[rows, depth], &[COLUMNS, blocks, block * bits / 8], &[COLUMNS, blocks], &[COLUMNS, blocks]],
            build,
        );
        bytes(&mut case.inputs[1].values, U8);
        // With these inputs rounding loses nothing: they are whole, and the largest of each word is 127.
        if may_round {
            let whole = |(at, value): (usize, &mut f64)| {
                *value = if (at % depth).is_multiple_of(8) { 127.0 } else { (*value * 127.0).trunc() }
            };
            case.inputs[0].values.iter_mut().enumerate().for_each(whole);
        }
        case.check(|x, at| {
            let term = |k: usize| {
                let bit = k % block * bits;
                let code = (x[1].at(&[at[1], k / block, bit / 8]) as usize >> (bit % 8)) % (1 << bits);
                let zero = if has_zeros { x[3].at(&[at[1], k / block]) } else { f64::from(1 << (bits - 1)) };
                x[0].at(&[at[0], k]) * (code as f64 - zero) * x[2].at(&[at[1], k / block])
            };
            (0..depth).map(term).sum()
        });
    }
}
