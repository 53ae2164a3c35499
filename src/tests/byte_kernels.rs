//! The kernels of bytes and of codes against plain integers, bit for bit, by their instructions and by models of those.

use super::*;
use crate::kernels::bytes::{self, Band, ByteRows, ColumnTerms, OCTET, QUAD};
use crate::kernels::coded::{self, Coded, Coding, Staging};
use crate::simd::{Dst, Multiplier, Offsets, PANEL, QuadMultiplier, Simd, Src, dispatch};

/// What `vpdpbusd` does, or `sdot` if the first operand is signed, in plain arithmetic.
#[derive(Clone, Copy)]
struct ModelOfQuads<S, const IS_SIGNED: bool>(S);

impl<S: Simd, const IS_SIGNED: bool> QuadMultiplier<S> for ModelOfQuads<S, IS_SIGNED> {
    const IS_SIGNED: bool = IS_SIGNED;
}

impl<S: Simd, const IS_SIGNED: bool> Multiplier<S> for ModelOfQuads<S, IS_SIGNED> {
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
            |(a, b): (u8, u8)| if IS_SIGNED { i32::from(a as i8) } else { i32::from(a) } * i32::from(b as i8);
        let sum = |lane: usize| {
            a[lane].to_le_bytes().into_iter().zip(b[lane].to_le_bytes()).map(product).sum::<i32>()
        };
        self.0
            .vector_of(&std::array::from_fn(|lane| f32::from_bits(sums[lane].wrapping_add_signed(sum(lane)))))
    }
}

#[test]
fn each_form_of_the_kernel_is_exact_for_any_tail_and_for_extremes() {
    let tails = (0..60).map(|case| ([1 + case % 17, 1 + case % 7, 1 + case % 5], None));
    let largest_depth = if is_emulated() { 99 } else { i32::MAX as usize / (255 * 128) / OCTET };
    let extremes = [(255, 0), (0, 255)]
        .map(|input| [127, -128].map(|weight| ([4, largest_depth, 1], Some((input, weight)))));
    for ([rows, octets, panels], extreme) in tails.chain(extremes.into_iter().flatten()) {
        let depth = octets * OCTET;
        let columns = panels * PANEL;
        let random =
            |len: usize, seed| uniform(len, seed).into_iter().map(|value| (value * 128.0).floor() as i8);
        // The rows are dense, or else they overlap and have a quad between their lines.
        let line_octets = if octets % 2 == 0 { octets / 2 } else { octets };
        let row_step = if rows % 2 == 0 { depth } else { 5 };
        let starts: Vec<usize> = (0..rows).map(|row| row * row_step).collect();
        let places: Vec<u32> = (0..octets).map(|octet| (2 * octet + octet / line_octets) as u32).collect();
        let place = |row: usize, k: usize| starts[row] + places[k / OCTET] as usize * QUAD + k % OCTET;
        let mut a: Vec<u8> = random(place(rows - 1, depth - 1) + 1, 1).map(|byte| byte as u8).collect();
        let mut b: Vec<i8> = random(columns * depth, 2).collect();
        let mut zero = [0, 255, 77][octets % 3];
        if let Some(((input, own_zero), weight)) = extreme {
            a.fill(input);
            b.fill(weight);
            zero = own_zero;
        }
        let weight = |column: usize, k: usize| {
            i32::from(
                b[column / PANEL * PANEL * depth + (k / QUAD * PANEL + column % PANEL) * QUAD + k % QUAD],
            )
        };
        let term = |at: usize, k: usize| {
            (i32::from(a[place(at / columns, k)]) - i32::from(zero)) * weight(at % columns, k)
        };
        let wanted: Vec<i32> = (0..rows * columns).map(|at| (0..depth).map(|k| term(at, k)).sum()).collect();
        for (context, model) in
            contexts().flat_map(|context| [None, Some(false), Some(true)].map(|model| (context, model)))
        {
            let mut terms = [vec![0; columns], vec![0; columns]];
            let [sums, crossed] = terms.each_mut().map(|list| Dst::new(list));
            for (panel, first) in b.chunks(PANEL * depth).zip((0..).step_by(PANEL)) {
                let own = ColumnTerms { sums: sums.skip(first), crossed: crossed.skip(first) };
                bytes::find_column_terms(context.isa, Src::new(panel), own);
            }
            let mut got = vec![0; wanted.len()];
            let mut staged = vec![0u32; bytes::staged_bytes(rows, octets) / QUAD];
            let band = &Band {
                columns,
                a: ByteRows {
                    bytes: Src::new(&a),
                    starts: &starts,
                    octets: Offsets::new(&places),
                    line_octets,
                },
                zero,
                b: Src::new(&b),
                terms: ColumnTerms { sums: sums.src(), crossed: crossed.src() },
                sums: Dst::new(&mut got).cast(),
                staged: Dst::new(&mut staged).cast(),
                upcoming: Src::new(&b),
            };
            match model {
                Some(false) => {
                    dispatch!(context.isa, simd => bytes::quads::multiply(ModelOfQuads::<_, false>(simd), band))
                }
                Some(true) => {
                    dispatch!(context.isa, simd => bytes::quads::multiply(ModelOfQuads::<_, true>(simd), band))
                }
                None => bytes::multiply_bytes(context.isa, band),
            }
            assert_eq!(got, wanted, "{:?}, {model:?}: {rows}×{depth}×{columns}", context.isa);
        }
    }
}

/// The inputs are whole, and each run has 127, so rounding them loses nothing. Every sum is exact in floats.
#[test]
fn codes_times_bytes_are_exact_by_the_instruction_and_by_its_model() {
    const ROWS: usize = 6;
    const COLUMNS: usize = 150;
    let coding = Coding { bits: 4, blocks: 3, block_words: 4 };
    let depth = coding.words() * coding.places();
    let stored_columns = COLUMNS.next_multiple_of(PANEL);
    let mut a: Vec<f32> = uniform(ROWS * depth, 1).iter().map(|value| (value * 127.0).trunc()).collect();
    a.iter_mut().step_by(32).for_each(|input| *input = 127.0);
    a[..depth].fill(-127.0);
    let mut words: Vec<u32> =
        (1..=(stored_columns * coding.words()) as u32).map(|at| at.wrapping_mul(0x9E37_79B9)).collect();
    words[..PANEL * coding.words()].fill(u32::MAX);
    let code = |column: usize, k: usize| {
        words[(column / PANEL * coding.words() + k / 8) * PANEL + column % PANEL] >> (k % 8 * 4) & 15
    };
    let sum = |at: usize| {
        (0..depth).map(|k| a[at / COLUMNS * depth + k] * (code(at % COLUMNS, k) as f32 - 8.0)).sum()
    };
    let wanted: Vec<f32> = (0..ROWS * COLUMNS).map(sum).collect();
    let scales = vec![1.0; stored_columns * coding.blocks];
    let weights = Coded { coding, words: Src::new(&words).cast(), scales: Src::new(&scales), zeros: None };
    for (Context { isa, .. }, is_model) in contexts().flat_map(|context| [(context, true), (context, false)])
    {
        let staging = if is_model || Staging::has_fast_bytes(isa) { Staging::Bytes } else { Staging::Floats };
        let mut staged = vec![0.0; ROWS * staging.row_floats(&coding)];
        for (row, to) in a.chunks(depth).zip(staged.chunks_mut(staging.row_floats(&coding))) {
            staging.stage(isa, &coding, Src::new(row), Dst::new(to));
        }
        let mut got = vec![f32::NAN; wanted.len()];
        let product = &coded::tile::Product {
            rows: ROWS,
            columns: COLUMNS,
            staging,
            staged: Src::new(&staged),
            weights,
            c: Dst::new(&mut got),
            c_row: COLUMNS,
            is_streamed: !is_model,
        };
        if is_model {
            dispatch!(isa, simd => coded::tile::multiply_bytes_by(ModelOfQuads::<_, false>(simd), product));
        } else {
            coded::tile::multiply(isa, product);
        }
        assert_eq!(got, wanted, "{isa:?}, {staging:?}");
    }
}

#[test]
fn a_table_serves_every_byte_and_every_tail_in_place() {
    let entries: [u8; 256] = std::array::from_fn(|at| (at * at / 7 + 31 * at) as u8);
    let table = crate::kernels::table::ByteTable::new(entries);
    for (context, len) in contexts().flat_map(|context| (0..130).chain([700]).map(move |len| (context, len)))
    {
        let mut bytes: Vec<u8> = (0..len).map(|at| (at * 37 + len) as u8).collect();
        let wanted: Vec<u8> = bytes.iter().map(|&byte| entries[usize::from(byte)]).collect();
        let line = Dst::new(&mut bytes);
        table.look_up(context.isa, line.src(), line);
        assert_eq!(bytes, wanted, "{:?}", context.isa);
    }
}
