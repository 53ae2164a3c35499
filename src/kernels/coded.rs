//! Weights that are *codes* of 4 or 8 bits, with a scale and a zero point for each block. They are read where they lie.
//!
//! A vector of a row's 32-bit words is one *step*. A line of inputs is *staged* as some vectors for each step, in which a
//! lane has what its word needs:
//!
//! - As floats, one for each place in a word. Masking leaves a code shifted by its place in its half of the word, so the
//!   input is divided by that power of two. Nothing is rounded.
//! - As bytes, for codes of 4 bits: those for the lower halves of the word's bytes, those for the upper ones, and their scale.
//!
//! The last vector has the sum of each word's inputs, which the zero point multiplies.

use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

const WORD_BITS: usize = u32::BITS as usize;
const HALF_BYTES: usize = WORD_BITS / 4;
/// The vectors of a step that is staged as bytes, without the sums.
const BYTE_VECTORS: usize = 3;
/// The rows that go together, so that their sums do not wait for one another.
const ROWS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Staging {
    /// For codes of this many bits.
    Floats(usize),
    Bytes,
}

impl Staging {
    pub fn bits(self) -> usize {
        if let Self::Floats(bits) = self { bits } else { 4 }
    }

    /// The floats of a staged line, and then those of its sums.
    pub fn floats(self, isa: Isa, row_words: usize) -> [usize; 2] {
        let words = row_words.next_multiple_of(isa.lanes());
        [words * if self == Self::Bytes { BYTE_VECTORS } else { WORD_BITS / self.bits() }, words]
    }

    pub fn stage(self, isa: Isa, row_words: usize, line: Src, mut staged: Dst) {
        let vectors = staged.take(self.floats(isa, row_words)[0]);
        match self {
            Self::Floats(4) => {
                dispatch!(isa, simd => stage::<_, HALF_BYTES, HALF_BYTES>(simd, line, vectors, staged))
            }
            Self::Floats(_) => dispatch!(isa, simd => stage::<_, 4, 4>(simd, line, vectors, staged)),
            Self::Bytes => {
                dispatch!(isa, simd => stage::<_, HALF_BYTES, BYTE_VECTORS>(simd, line, vectors, staged))
            }
        }
    }
}

/// The power of two that the code with this place in its word is left multiplied by.
#[inline(always)]
fn weight_of_place<const PLACES: usize>(place: usize) -> u32 {
    1 << (WORD_BITS / PLACES * place % (WORD_BITS / 2))
}

#[inline(always)]
fn stage<S: Simd, const PLACES: usize, const VECTORS: usize>(
    simd: S,
    line: Src,
    mut vectors: Dst,
    sums: Dst,
) {
    for word in (0..sums.len()).step_by(S::LANES) {
        let mut inputs = each!(simd, index < PLACES => line.load_or(simd, (word * PLACES + index * S::LANES) as isize, simd.zero()));
        // Parting even and odd lanes again and again leaves each place in a vector of its own.
        for _ in 0..PLACES.ilog2() {
            inputs = each!(simd, index < PLACES => {
                let [first, second] = [inputs[2 * index % PLACES], inputs[2 * index % PLACES + 1]];
                if index < PLACES / 2 { simd.evens(first, second) } else { simd.odds(first, second) }
            });
        }
        let to = vectors.take(VECTORS * S::LANES);
        if VECTORS == PLACES {
            to.store_vectors(simd, 0, each!(simd, place < PLACES => simd.mul(inputs[place], simd.splat(1.0 / weight_of_place::<PLACES>(place) as f32))));
        } else {
            round_to_bytes(simd, &mut inputs, to);
        }
        let mut sum = simd.zero();
        for input in inputs {
            sum = simd.add(sum, input);
        }
        sums.store(simd, word, sum);
    }
}

/// The inputs become what their bytes stand for. One that is not finite makes its scale so.
#[inline(always)]
fn round_to_bytes<S: Simd, const PLACES: usize>(simd: S, inputs: &mut [S::Vector; PLACES], to: Dst) {
    /// Adding it rounds, and leaves the integer in the lowest bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    let mut peak = simd.splat(f32::MIN_POSITIVE * f32::from(i8::MAX));
    for &input in inputs.iter() {
        peak = simd.raise_peak(peak, input);
    }
    let scale = simd.div(peak, simd.splat(i8::MAX.into()));
    let mut words = [[0u32; PANEL]; 2];
    for place in 0..PLACES {
        let moved = simd.add(simd.div(inputs[place], scale), simd.splat(ROUNDER));
        inputs[place] = simd.mul(simd.sub(moved, simd.splat(ROUNDER)), scale);
        let lanes = simd.to_array(moved);
        for lane in 0..S::LANES {
            words[place % 2][lane] |= u32::from(lanes[lane].to_bits() as u8) << (place / 2 * 8);
        }
    }
    to.store_vectors(
        simd,
        0,
        [simd.vector_of(&bytemuck::cast(words[0])), simd.vector_of(&bytemuck::cast(words[1])), scale],
    );
}

/// Some rows of weights.
#[derive(Clone, Copy)]
pub struct Coded<'a> {
    pub staging: Staging,
    /// In a row.
    pub blocks: usize,
    /// In a block. It is a power of two.
    pub block_words: usize,
    pub words: Src<'a>,
    pub scales: Src<'a>,
    /// Without them each is in the middle of the codes.
    pub zeros: Option<Src<'a>>,
}

/// One row. Where it `HAS_ROOM`, a vector may be loaded from any of its scales and zero points, and only steps that end
/// inside it are taken.
#[derive(Clone, Copy)]
struct Row<'a, const HAS_ROOM: bool> {
    words: Src<'a>,
    scales: Src<'a>,
    zeros: Src<'a>,
}

/// Where a step lies in each row.
#[derive(Clone, Copy)]
struct Step<S: Simd> {
    word: usize,
    block: usize,
    /// For each lane, how many blocks it lies after the first.
    block_numbers: S::Vector,
    has_one_block: bool,
}

impl<const HAS_ROOM: bool> Row<'_, HAS_ROOM> {
    #[inline(always)]
    fn load<S: Simd>(simd: S, list: Src, index: usize) -> S::Vector {
        if HAS_ROOM { list.load(simd, index) } else { list.load_or(simd, index as isize, simd.zero()) }
    }

    #[inline(always)]
    fn words<S: Simd>(&self, simd: S, step: Step<S>) -> S::Vector {
        /// In words. The weights are read once, from memory.
        const FETCH_DISTANCE: usize = 1024;
        self.words.prefetch(step.word + FETCH_DISTANCE);
        Self::load(simd, self.words, step.word)
    }

    /// For each lane, the scale or the zero point of its block.
    #[inline(always)]
    fn terms<S: Simd>(&self, simd: S, list: Src, step: Step<S>) -> S::Vector {
        // Narrow vectors have no quick way to pick lanes, and seldom need one.
        if S::LANES <= 4 && step.has_one_block {
            return simd.splat(list.get(step.block));
        }
        simd.pick_lanes(Self::load(simd, list, step.block), step.block_numbers)
    }
}

/// The codes with this place in their words, from the half that has them.
#[inline(always)]
fn codes<S: Simd, const PLACES: usize>(simd: S, halves: S::Vector, place: usize) -> S::Vector {
    simd.integers_to_floats(
        simd.and_bits(halves, ((1 << (WORD_BITS / PLACES)) - 1) * weight_of_place::<PLACES>(place)),
    )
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
    pub fn dots(self, isa: Isa, staged: Src, results: Dst) {
        match self.staging {
            Staging::Floats(4) => {
                dispatch!(isa, simd => self.dots_of::<_, HALF_BYTES>(simd, staged, results))
            }
            Staging::Floats(_) => dispatch!(isa, simd => self.dots_of::<_, 4>(simd, staged, results)),
            Staging::Bytes => dispatch!(isa, simd => self.dots_of::<_, BYTE_VECTORS>(simd, staged, results)),
        }
    }

    /// Writes rows of floats that suit lines which are staged as floats.
    pub fn decode(self, isa: Isa, rows: usize, to: Dst) {
        match self.staging.bits() {
            4 => dispatch!(isa, simd => self.decode_of::<_, HALF_BYTES>(simd, rows, to)),
            _ => dispatch!(isa, simd => self.decode_of::<_, 4>(simd, rows, to)),
        }
    }

    #[inline(always)]
    fn row<S: Simd, const HAS_ROOM: bool>(&self, row: usize) -> Row<'a, HAS_ROOM> {
        let terms =
            |list: Src<'a>| list.part(row * self.blocks, self.blocks + if HAS_ROOM { S::LANES } else { 0 });
        Row {
            words: self.words.part(row * self.row_words(), self.row_words()),
            scales: terms(self.scales),
            zeros: terms(self.zeros.unwrap_or(self.scales)),
        }
    }

    /// The words of a row for which it has room.
    #[inline(always)]
    fn inner_words<S: Simd>(&self, row: usize) -> usize {
        if (row + 1) * self.blocks + S::LANES <= self.scales.len() {
            self.row_words() / S::LANES * S::LANES
        } else {
            0
        }
    }

    #[inline(always)]
    fn first_step<S: Simd>(&self, simd: S) -> Step<S> {
        let numbers =
            std::array::from_fn(|lane| f32::from_bits(lane as u32 >> self.block_words.trailing_zeros()));
        Step {
            word: 0,
            block: 0,
            block_numbers: simd.vector_of(&numbers),
            has_one_block: self.block_words >= S::LANES,
        }
    }

    #[inline(always)]
    fn step_at<S: Simd>(&self, first: Step<S>, word: usize) -> Step<S> {
        Step { word, block: word >> self.block_words.trailing_zeros(), ..first }
    }

    #[inline(always)]
    fn middle<S: Simd>(&self, simd: S) -> S::Vector {
        simd.splat((1 << (self.staging.bits() - 1)) as f32)
    }

    /// A step has `VECTORS` of inputs.
    #[inline(always)]
    fn dots_of<S: Simd, const VECTORS: usize>(&self, simd: S, staged: Src, results: Dst) {
        let first_step = self.first_step(simd);
        for first in (0..results.len()).step_by(ROWS) {
            // Spare rows repeat the last.
            let numbers: [usize; ROWS] = std::array::from_fn(|row| (first + row).min(results.len() - 1));
            let inner_words = self.inner_words::<S>(numbers[ROWS - 1]);
            let mut totals = [simd.zero(); ROWS];
            self.add_steps::<S, VECTORS, true>(
                simd,
                staged,
                numbers,
                first_step,
                0..inner_words,
                &mut totals,
            );
            self.add_steps::<S, VECTORS, false>(
                simd,
                staged,
                numbers,
                first_step,
                inner_words..self.row_words(),
                &mut totals,
            );
            for row in 0..ROWS {
                results.set(numbers[row], simd.sum(totals[row]));
            }
        }
    }

    #[inline(always)]
    fn add_steps<S: Simd, const VECTORS: usize, const HAS_ROOM: bool>(
        &self,
        simd: S,
        staged: Src,
        numbers: [usize; ROWS],
        first_step: Step<S>,
        words: std::ops::Range<usize>,
        totals: &mut [S::Vector; ROWS],
    ) {
        if words.is_empty() {
            return;
        }
        let mut rows = [self.row::<S, HAS_ROOM>(numbers[0]); ROWS];
        for row in 1..ROWS {
            rows[row] = self.row::<S, HAS_ROOM>(numbers[row]);
        }
        let input_sums = staged.skip(staged.len() / (VECTORS + 1) * VECTORS);
        for word in words.step_by(S::LANES) {
            let step = self.step_at(first_step, word);
            let negated = simd.sub(simd.zero(), input_sums.load(simd, word));
            let starts = match self.zeros {
                Some(_) => {
                    each!(simd, row < ROWS => simd.mul(rows[row].terms(simd, rows[row].zeros, step), negated))
                }
                None => [simd.mul(self.middle(simd), negated); ROWS],
            };
            let words = each!(simd, row < ROWS => rows[row].words(simd, step));
            let sums = add_products::<S, VECTORS>(
                simd,
                words,
                staged.part(word * VECTORS, VECTORS * S::LANES),
                starts,
            );
            *totals = each!(simd, row < ROWS => simd.mul_add(sums[row], rows[row].terms(simd, rows[row].scales, step), totals[row]));
        }
    }

    #[inline(always)]
    fn decode_of<S: Simd, const PLACES: usize>(&self, simd: S, rows: usize, mut to: Dst) {
        let first_step = self.first_step(simd);
        for number in 0..rows {
            let row = self.row::<S, false>(number);
            let inner_words = self.inner_words::<S>(number);
            for word in (0..self.row_words()).step_by(S::LANES) {
                let step = self.step_at(first_step, word);
                let to = to.take(PLACES * S::LANES);
                if word < inner_words {
                    self.decode_step::<S, PLACES, true>(simd, self.row::<S, true>(number), step, to);
                } else {
                    self.decode_step::<S, PLACES, false>(simd, row, step, to);
                }
            }
        }
    }

    #[inline(always)]
    fn decode_step<S: Simd, const PLACES: usize, const HAS_ROOM: bool>(
        &self,
        simd: S,
        row: Row<HAS_ROOM>,
        step: Step<S>,
        to: Dst,
    ) {
        let words = row.words(simd, step);
        let halves = [words, simd.upper_halves(words)];
        let scales = row.terms(simd, row.scales, step);
        let zeros = if self.zeros.is_some() { row.terms(simd, row.zeros, step) } else { self.middle(simd) };
        unrolled!(place in 0..PLACES, {
            let weight = weight_of_place::<PLACES>(place) as f32;
            let centred = simd.scale_add(zeros, -weight, codes::<S, PLACES>(simd, halves[2 * place / PLACES], place));
            to.store(simd, place * S::LANES, simd.mul(centred, scales));
        });
    }
}

/// Adds to each lane the products of its word's codes with the inputs of one step.
#[inline(always)]
fn add_products<S: Simd, const VECTORS: usize>(
    simd: S,
    mut words: [S::Vector; ROWS],
    inputs: Src,
    mut sums: [S::Vector; ROWS],
) -> [S::Vector; ROWS] {
    if VECTORS == BYTE_VECTORS {
        let [lower, upper, scale] = inputs.load_vectors(simd, 0);
        return each!(simd, row < ROWS => simd.mul_add(simd.integers_to_floats(simd.mul_half_bytes(words[row], lower, upper)), scale, sums[row]));
    }
    unrolled!(place in 0..VECTORS, {
        if place == VECTORS / 2 {
            words = each!(simd, row < ROWS => simd.upper_halves(words[row]));
        }
        let input = inputs.load(simd, place * S::LANES);
        sums = each!(simd, row < ROWS => simd.mul_add(codes::<S, VECTORS>(simd, words[row], place), input, sums[row]));
    });
    sums
}
