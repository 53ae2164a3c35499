//! Weights that are *codes* of 4 or 8 bits, with a scale and a zero point for each block. They are read where they lie.
//!
//! A vector of a row's 32-bit words is one *step*. Masking gives one code of each word, still shifted by its place in
//! its half of the word. So the inputs are [staged](stage) in that order, and divided by those powers of two. Nothing is
//! rounded but by the arithmetic of floats.

use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

const WORD_BITS: usize = u32::BITS as usize;
/// The rows that go together, so that their sums do not wait for one another.
const ROWS: usize = 4;

/// Some rows of weights.
#[derive(Clone, Copy)]
pub struct Coded<'a> {
    pub bits: usize,
    /// In a row.
    pub blocks: usize,
    /// In a block. It is a power of two.
    pub block_words: usize,
    pub words: Src<'a>,
    pub scales: Src<'a>,
    /// Without them each is in the middle of the codes.
    pub zeros: Option<Src<'a>>,
}

/// The power of two that the code with this place in its word is left multiplied by.
#[inline(always)]
fn weight_of_place(bits: usize, place: usize) -> u32 {
    1 << (bits * place % (WORD_BITS / 2))
}

/// The floats of a staged line, and then those of its sums.
pub fn staged_floats(isa: Isa, bits: usize, row_words: usize) -> [usize; 2] {
    let words = row_words.next_multiple_of(isa.lanes());
    [words * WORD_BITS / bits, words]
}

/// Writes a line as `[step][place][lane]`, and then the sum of each word's inputs.
pub fn stage(isa: Isa, bits: usize, line: Src, mut staged: Dst) {
    let lanes = isa.lanes();
    let places = WORD_BITS / bits;
    let inputs = staged.take(staged.len() / (places + 1) * places);
    let factors: [f32; WORD_BITS / 4] =
        std::array::from_fn(|place| 1.0 / weight_of_place(bits, place) as f32);
    for word in 0..staged.len() {
        let first = (word & !(lanes - 1)) * places + (word & (lanes - 1));
        let mut sum = 0.0;
        for (place, factor) in factors.iter().enumerate().take(places) {
            let index = word * places + place;
            let input = if index < line.len() { line.get(index) } else { 0.0 };
            inputs.set(first + place * lanes, input * factor);
            sum += input;
        }
        staged.set(word, sum);
    }
}

/// Where a step lies. A step that `IS_INNER` ends inside its row, and has a whole vector of scales after it.
#[derive(Clone, Copy)]
struct Step<const IS_INNER: bool> {
    row: usize,
    word: usize,
}

/// The codes with this place in their words, from the half that has them.
#[inline(always)]
fn codes<S: Simd, const PLACES: usize>(simd: S, halves: S::Vector, place: usize) -> S::Vector {
    let bits = WORD_BITS / PLACES;
    simd.integers_to_floats(simd.and_bits(halves, ((1 << bits) - 1) * weight_of_place(bits, place)))
}

impl<'a> Coded<'a> {
    pub fn row_words(&self) -> usize {
        self.blocks * self.block_words
    }

    pub fn skip_rows(&self, rows: usize) -> Self {
        let zeros = self.zeros.map(|zeros| zeros.skip(rows * self.blocks));
        Self {
            words: self.words.skip(rows * self.row_words()),
            scales: self.scales.skip(rows * self.blocks),
            zeros,
            ..*self
        }
    }

    /// `results[row] = staged · weights[row]`.
    pub fn dots(&self, isa: Isa, staged: Src, results: Dst) {
        // A copy, whose fields can stay in registers.
        let own = *self;
        match self.bits {
            4 => dispatch!(isa, simd => own.dots_of::<_, 8>(simd, staged, results)),
            _ => dispatch!(isa, simd => own.dots_of::<_, 4>(simd, staged, results)),
        }
    }

    /// Writes rows of floats that suit staged lines.
    pub fn decode(&self, isa: Isa, rows: usize, to: Dst) {
        match self.bits {
            4 => dispatch!(isa, simd => self.decode_of::<_, 8>(simd, rows, to)),
            _ => dispatch!(isa, simd => self.decode_of::<_, 4>(simd, rows, to)),
        }
    }

    /// For each lane of a step, how many blocks it lies after the first.
    #[inline(always)]
    fn block_numbers<S: Simd>(&self, simd: S) -> S::Vector {
        simd.vector_of(&std::array::from_fn::<_, PANEL, _>(|lane| {
            f32::from_bits((lane / self.block_words) as u32)
        }))
    }

    /// How many of a row's first steps are inner ones.
    #[inline(always)]
    fn inner_steps<S: Simd>(&self, row: usize) -> usize {
        if (row + 1) * self.blocks + S::LANES <= self.scales.len() { self.row_words() / S::LANES } else { 0 }
    }

    #[inline(always)]
    fn words_of<S: Simd, const IS_INNER: bool>(&self, simd: S, step: Step<IS_INNER>) -> S::Vector {
        /// In words. The weights are read once, from memory.
        const FETCH_DISTANCE: usize = 1024;
        let first = step.row * self.row_words() + step.word;
        self.words.prefetch(first + FETCH_DISTANCE);
        if IS_INNER {
            self.words.load(simd, first)
        } else {
            self.words.part(first, self.row_words() - step.word).load_or(simd, 0, simd.zero())
        }
    }

    /// For each lane, its block's number in a list of scales or of zero points.
    #[inline(always)]
    fn terms_of<S: Simd, const IS_INNER: bool>(
        &self,
        simd: S,
        list: Src,
        step: Step<IS_INNER>,
        block_numbers: S::Vector,
    ) -> S::Vector {
        let block = step.word >> self.block_words.trailing_zeros();
        let first = step.row * self.blocks + block;
        // Narrow vectors have no quick way to pick lanes, and seldom need one.
        if S::LANES <= 4 && self.block_words >= S::LANES {
            return simd.splat(list.get(first));
        }
        let terms = if IS_INNER {
            list.load(simd, first)
        } else {
            list.part(first, self.blocks - block).load_or(simd, 0, simd.zero())
        };
        simd.pick_lanes(terms, block_numbers)
    }

    #[inline(always)]
    fn zeros_of<S: Simd, const IS_INNER: bool>(
        &self,
        simd: S,
        step: Step<IS_INNER>,
        block_numbers: S::Vector,
    ) -> S::Vector {
        match self.zeros {
            Some(zeros) => self.terms_of(simd, zeros, step, block_numbers),
            None => simd.splat((1 << (self.bits - 1)) as f32),
        }
    }

    #[inline(always)]
    fn dots_of<S: Simd, const PLACES: usize>(&self, simd: S, staged: Src, results: Dst) {
        let steps = self.row_words().div_ceil(S::LANES);
        let block_numbers = self.block_numbers(simd);
        for first in (0..results.len()).step_by(ROWS) {
            // Spare rows repeat the last.
            let rows: [usize; ROWS] = std::array::from_fn(|row| (first + row).min(results.len() - 1));
            let inner_steps = self.inner_steps::<S>(rows[ROWS - 1]);
            let mut totals = [simd.zero(); ROWS];
            for index in 0..inner_steps {
                self.add_step::<S, PLACES, true>(simd, staged, rows, index, block_numbers, &mut totals);
            }
            for index in inner_steps..steps {
                self.add_step::<S, PLACES, false>(simd, staged, rows, index, block_numbers, &mut totals);
            }
            unrolled!(row in 0..ROWS, { results.set(rows[row], simd.sum(totals[row])) });
        }
    }

    #[inline(always)]
    fn add_step<S: Simd, const PLACES: usize, const IS_INNER: bool>(
        &self,
        simd: S,
        staged: Src,
        rows: [usize; ROWS],
        index: usize,
        block_numbers: S::Vector,
        totals: &mut [S::Vector; ROWS],
    ) {
        let word = index * S::LANES;
        let inputs = staged.part(word * PLACES, PLACES * S::LANES);
        let input_sums = staged.load(simd, staged.len() / (PLACES + 1) * PLACES + word);
        let step = |row: usize| Step::<IS_INNER> { row: rows[row], word };
        let mut halves = each!(simd, row < ROWS => self.words_of(simd, step(row)));
        let negated = simd.sub(simd.zero(), input_sums);
        let mut sums =
            each!(simd, row < ROWS => simd.mul(self.zeros_of(simd, step(row), block_numbers), negated));
        unrolled!(place in 0..PLACES, {
            if place == PLACES / 2 {
                halves = each!(simd, row < ROWS => simd.upper_halves(halves[row]));
            }
            let input = inputs.load(simd, place * S::LANES);
            sums = each!(simd, row < ROWS => simd.mul_add(codes::<S, PLACES>(simd, halves[row], place), input, sums[row]));
        });
        *totals = each!(simd, row < ROWS => simd.mul_add(sums[row], self.terms_of(simd, self.scales, step(row), block_numbers), totals[row]));
    }

    #[inline(always)]
    fn decode_of<S: Simd, const PLACES: usize>(&self, simd: S, rows: usize, mut to: Dst) {
        let block_numbers = self.block_numbers(simd);
        for row in 0..rows {
            let inner_words = self.inner_steps::<S>(row) * S::LANES;
            for word in (0..inner_words).step_by(S::LANES) {
                self.decode_step::<S, PLACES, true>(
                    simd,
                    Step { row, word },
                    block_numbers,
                    to.take(PLACES * S::LANES),
                );
            }
            for word in (inner_words..self.row_words()).step_by(S::LANES) {
                self.decode_step::<S, PLACES, false>(
                    simd,
                    Step { row, word },
                    block_numbers,
                    to.take(PLACES * S::LANES),
                );
            }
        }
    }

    #[inline(always)]
    fn decode_step<S: Simd, const PLACES: usize, const IS_INNER: bool>(
        &self,
        simd: S,
        step: Step<IS_INNER>,
        block_numbers: S::Vector,
        to: Dst,
    ) {
        let words = self.words_of(simd, step);
        let halves = [words, simd.upper_halves(words)];
        let scales = self.terms_of(simd, self.scales, step, block_numbers);
        let zeros = self.zeros_of(simd, step, block_numbers);
        unrolled!(place in 0..PLACES, {
            let weight = weight_of_place(WORD_BITS / PLACES, place) as f32;
            let centred = simd.scale_add(zeros, -weight, codes::<S, PLACES>(simd, halves[2 * place / PLACES], place));
            to.store(simd, place * S::LANES, simd.mul(centred, scales));
        });
    }
}
