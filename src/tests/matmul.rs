//! The matrix product in each word, with any strides and any epilogue.

use super::*;
use crate::Function;
use crate::kernels::epilogue::Epilogue;
use crate::layers::matmul::{Matmul, Matrices, Matrix, Storage, Word};
use crate::runtime::{Floats, Subnormals};
use crate::simd::{Dst, Src};

#[derive(Clone, Copy, Debug)]
struct Case {
    sides: [usize; 3],
    word: Word,
    /// A, and B.
    are_transposed: [bool; 2],
    is_packed: bool,
    has_epilogue: bool,
}

impl Case {
    fn strides(&self) -> [[usize; 2]; 2] {
        [0, 1].map(|i| if self.are_transposed[i] { [1, self.sides[i]] } else { [self.sides[i + 1], 1] })
    }

    fn terms(&self) -> [Vec<f32>; 3] {
        let [rows, _, columns] = self.sides;
        [uniform(columns, 3), uniform(columns, 4), uniform(rows * columns, 5)]
    }

    fn run(&self, context: &Context, a: &[f32], b: &[f32]) -> Vec<f32> {
        let ([a_strides, strides], [rows, _, columns]) = (self.strides(), self.sides);
        let storage = if self.is_packed { Storage::Packed } else { Storage::Strided(strides) };
        let product = Matmul { a_strides, word: self.word, ..Matmul::new(context.isa, self.sides, storage) };
        let pack = |to: Dst| {
            product.pack(
                &context.crew(context.threads, Subnormals::Flush),
                &Matrix { data: Src::new(b), strides },
                to,
            )
        };
        let (packed, terms) = (Floats::new(product.packed_floats(), pack).unwrap(), self.terms());
        let [scale, bias, residual] = terms.each_ref().map(|term| Some(Src::new(term)));
        let epilogue = if self.has_epilogue {
            Epilogue { scale, bias, residual, function: Function::Silu }
        } else {
            Epilogue::default()
        };
        filled(rows * columns, |c| {
            let operands = Matrices::new(
                Src::new(a),
                if self.is_packed { packed.src() } else { Src::new(b) },
                Dst::new(c),
                columns,
            );
            product.run(context, Dst::new(&mut []), 1, &|_| Matrices { epilogue, ..operands })
        })
    }

    fn exact(&self, a: &[f32], b: &[f32]) -> Vec<f64> {
        let ([left, right], [rows, depth, columns], terms) = (self.strides(), self.sides, self.terms());
        let element = |index: usize| {
            let (row, column) = (index / columns, index % columns);
            let sum: f64 = (0..depth)
                .map(|k| {
                    f64::from(a[row * left[0] + k * left[1]]) * f64::from(b[k * right[0] + column * right[1]])
                })
                .sum();
            let total =
                sum * f64::from(terms[0][column]) + f64::from(terms[1][column]) + f64::from(terms[2][index]);
            if self.has_epilogue { total / (1.0 + (-total).exp()) } else { sum }
        };
        (0..rows * columns).map(element).collect()
    }

    fn operands(&self) -> [Vec<f32>; 2] {
        [uniform(self.sides[0] * self.sides[1], 1), uniform(self.sides[1] * self.sides[2], 2)]
    }

    fn check(&self, run: impl Fn(&Context, &[f32], &[f32]) -> Vec<f32>) {
        let [a, b] = self.operands();
        let (exact, limit) = (self.exact(&a, &b), if self.word == Word::Pair { 2e-3 } else { 3e-6 });
        for context in contexts() {
            let error = error_above((self.sides[1] as f64).sqrt() / 2.0, &run(&context, &a, &b), &exact);
            assert!(error <= limit, "{:?}: error {error:e} in {self:?}", context.isa);
        }
    }
}

fn in_pairs(sides: [usize; 3]) -> Case {
    Case { sides, word: Word::Pair, are_transposed: [false, true], is_packed: true, has_epilogue: false }
}

#[test]
fn any_product_matches_the_reference() {
    let sides = [1..30usize, 1..70, 1..80];
    for_random(200, (sides, any::<[bool; 5]>()), |(sides, [a, b, is_packed, has_epilogue, is_pair])| {
        let case = Case {
            sides,
            word: if is_pair { Word::Pair } else { Word::Float },
            are_transposed: [a, b],
            is_packed,
            has_epilogue,
        };
        case.check(|context, a, b| case.run(context, a, b));
    });
}

/// The third multiplies in mirror image.
#[test]
fn products_that_cross_every_block_are_split_over_threads() {
    let sizes = [[19, 530, 70], [800, 40, 20], [14, 100, 150], [7, 1100, 300]];
    for sides in sizes.into_iter().take(if is_emulated() { 1 } else { usize::MAX }) {
        for (word, is_packed) in
            [(Word::Float, false), (Word::Float, true), (Word::Pair, false), (Word::Pair, true)]
        {
            let case = Case { word, is_packed, has_epilogue: true, ..in_pairs(sides) };
            proving_splits(|| {
                case.check(|context, a, b| on_any_threads(context, |context| case.run(context, a, b)))
            });
        }
    }
}

#[test]
fn pairs_really_round_and_never_overflow() {
    let case = in_pairs([7, 512, 20]);
    let [random, b] = case.operands();
    let one_huge =
        |len: usize| (0..len).map(|index| if index % 512 == 3 { -1e6 } else { 1e-3 }).collect::<Vec<f32>>();
    for context in contexts() {
        assert!(
            error(&case.run(&context, &random, &b), &case.exact(&random, &b)) > 1e-5,
            "{:?} did not round",
            context.isa
        );
        for (a, b) in [
            (vec![1.0; random.len()], vec![-1.0; b.len()]),
            (one_huge(random.len()), one_huge(b.len())),
            (one_huge(random.len()), b.clone()),
        ] {
            assert!(error(&case.run(&context, &a, &b), &case.exact(&a, &b)) <= 2e-3, "{:?}", context.isa);
        }
    }
}

#[test]
fn in_pairs_each_row_and_column_has_its_own_scale() {
    const DEPTH: usize = 70;
    for (context, side) in contexts().flat_map(|context| [(context, 0), (context, 1)]) {
        // A row's scale comes last, so it may be as large as the result.
        let factors = [1e-20, 1e-13, 1.0, 1e15, 1e20, [1e37, 1e32][side], 0.0, f32::NAN, f32::INFINITY];
        let case = in_pairs([factors.len(), DEPTH, factors.len()]);
        let mut operands = case.operands();
        operands[side].iter_mut().enumerate().for_each(|(index, value)| *value *= factors[index / DEPTH]);
        let (got, exact) =
            (case.run(&context, &operands[0], &operands[1]), case.exact(&operands[0], &operands[1]));
        for (line, factor) in factors.into_iter().enumerate() {
            let places = (0..factors.len())
                .map(|other| [line * factors.len() + other, other * factors.len() + line][side]);
            let (got, exact): (Vec<f32>, Vec<f64>) = places.map(|place| (got[place], exact[place])).unzip();
            assert!(
                error_above(1e-60, &got, &exact) <= 2e-3,
                "{:?}: a factor of {factor:e} gives {got:?}",
                context.isa
            );
        }
    }
}

#[test]
fn in_pairs_a_loud_channel_with_faint_weights_takes_no_bits_from_the_others() {
    const DEPTH: usize = 600;
    for (context, is_packed) in contexts().flat_map(|context| [(context, false), (context, true)]) {
        let case = Case { is_packed, ..in_pairs([7, DEPTH, 20]) };
        let [mut a, mut b] = case.operands();
        let factor = |index: usize| [1e6, 1.0, 1e-6, 1e3, 1.0][index % DEPTH % 5];
        a.iter_mut().enumerate().for_each(|(index, value)| *value *= factor(index));
        b.iter_mut().enumerate().for_each(|(index, value)| *value /= factor(index));
        assert!(error(&case.run(&context, &a, &b), &case.exact(&a, &b)) <= 1e-3, "{:?}", context.isa);
    }
}
