//! Winograd's F(2×2, 3×3) in integers, for CPUs that must widen bytes anyway. It is exact, and has 4 products for 9.
//!
//! A *tile* is 4×4 inputs, which give 2×2 outputs. The weights' transform is doubled along each axis, so that it has no
//! halves, and the sums are divided by 4 at the end. Transformed inputs are `[position][tile][depth]` in 16 bits. The products
//! use the identity of `pairs.rs`, here between the two pairs of a quad.

use super::{PANEL_QUAD, QUAD};
use crate::simd::{Dst, Isa, PANEL, Simd, Src, dispatch};

pub const SIDE: usize = 4;
pub const POSITIONS: usize = SIDE * SIDE;
pub const TAPS: usize = 3;
/// Along each side of a tile.
pub const OUTPUTS: usize = 2;
/// The tiles that are multiplied together. Spare ones are computed too.
pub const TILE_UNIT: usize = 4;
/// Of columns, in each multiplication.
pub const VECTORS: usize = 2;
/// The sums are this many bits too large.
pub const GAIN_BITS: u32 = 2;
const QUAD_WORDS: usize = 2;

/// For each output of a tile, in row-major order.
pub type Corners<T> = [T; OUTPUTS * OUTPUTS];

/// Some tiles, as 32-bit words of two inputs.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub words: Dst<'a>,
    pub tiles: usize,
    /// In a tile's depth.
    pub quads: usize,
    pub position_pitch: usize,
}

impl<'a> Inputs<'a> {
    #[inline(always)]
    fn of_tile(&self, tile: usize) -> Dst<'a> {
        self.words.skip(tile * self.quads * QUAD_WORDS)
    }

    /// Transforms the channels of a tile's pixels, which fill whole vectors, to its depth from `first` on.
    pub fn transform(&self, isa: Isa, tile: usize, first: usize, pixels: &[Src<u8>; POSITIONS], zero: u8) {
        const LOW_BYTES: u32 = 0x00FF_00FF;
        /// The only one whose terms do not cancel the zero point.
        const SUM_OF_FOUR: usize = SIDE + 1;
        let channels = pixels[0].len();
        let to = self.of_tile(tile).skip(first / 2).rows([(POSITIONS, self.position_pitch)], channels / 2);
        dispatch!(isa, simd => for channel in (0..channels).step_by(2 * simd.lanes()) {
            let inputs = each!(simd, at < POSITIONS => simd.and_bits(pixels[at].cast().load_as_pairs(simd, channel), LOW_BYTES));
            let mut values = in_both_directions::<_, SIDE, SIDE, POSITIONS>(&inputs, #[inline(always)] |[a, b, c, d]| {
                [simd.sub_pairs(a, c), simd.add_pairs(b, c), simd.sub_pairs(c, b), simd.sub_pairs(b, d)]
            });
            let four_zeros = simd.splat_integer(4 * i32::from(zero) * 0x0001_0001);
            values[SUM_OF_FOUR] = simd.sub_pairs(values[SUM_OF_FOUR], four_zeros);
            for position in 0..POSITIONS {
                to.at([position]).store(simd, channel / 2, values[position]);
            }
        });
    }

    /// What each tile's own crossed products add to its outputs. It reads one word past each depth.
    pub fn find_terms(&self, isa: Isa, terms: Dst<Corners<i32>>) {
        dispatch!(isa, simd => for tile in 0..self.tiles {
            let lanes = simd.lanes();
            let count = self.quads * QUAD_WORDS / lanes;
            let steps = self.of_tile(tile).rows([(count, lanes), (POSITIONS, self.position_pitch)], lanes + 1);
            let mut sums = [simd.zero(); POSITIONS];
            for step in 0..count {
                for position in 0..POSITIONS {
                    let words = steps.at([step, position]);
                    sums[position] = simd.mul_add_pairs(words.load(simd, 0), words.load(simd, 1), sums[position]);
                }
            }
            let mut own = [0; OUTPUTS * OUTPUTS];
            for (term, vector) in own.iter_mut().zip(transform_back(simd, &sums)) {
                // The odd lanes pair a quad with the next.
                let parts: [i32; PANEL] = bytemuck::cast(simd.to_array(vector));
                *term = (0..lanes / QUAD_WORDS).map(|quad| parts[quad * QUAD_WORDS]).fold(0, i32::wrapping_add);
            }
            terms.set(tile, own);
        });
    }
}

/// Applies a transform from `FROM` to `TO` values to the rows of a square, and then to its columns.
#[inline(always)]
fn in_both_directions<V: Copy, const FROM: usize, const TO: usize, const AREA: usize>(
    square: &[V],
    transform: impl Fn([V; FROM]) -> [V; TO],
) -> [V; AREA] {
    let mut rows = [[square[0]; TO]; FROM];
    unrolled!(row in 0..FROM, { rows[row] = transform(*square[row * FROM..].first_chunk().expect("it is a square")) });
    let mut result = [square[0]; AREA];
    unrolled!(column in 0..TO, {
        let mut line = [square[0]; FROM];
        unrolled!(row in 0..FROM, { line[row] = rows[row][column] });
        let line = transform(line);
        unrolled!(row in 0..TO, { result[row * TO + column] = line[row] });
    });
    result
}

#[inline(always)]
fn transform_back<S: Simd>(simd: S, sums: &[S::Vector; POSITIONS]) -> Corners<S::Vector> {
    in_both_directions(
        sums,
        #[inline(always)]
        |[a, b, c, d]| {
            [simd.add_integers(simd.add_integers(a, b), c), simd.sub_integers(simd.sub_integers(b, c), d)]
        },
    )
}

/// The product of some tiles with [`VECTORS`] vectors of columns.
pub struct Product<'a> {
    pub inputs: Inputs<'a>,
    pub tile_terms: Src<'a, Corners<i32>>,
    /// Packed, with the depth `[slice][tap][channel]`. The tiles' is `[slice][channel]`.
    pub weights: Src<'a, i8>,
    pub slices: usize,
    pub first_column: usize,
    /// Of the packed weights.
    pub stored_columns: usize,
    /// Of [`weight_words`].
    pub transformed: Dst<'a>,
    /// Of [`product_words`].
    pub products: Dst<'a>,
    /// `[output row][tile][output column]`, each with `pitch` sums.
    pub sums: Dst<'a>,
    pub pitch: usize,
}

pub fn weight_words(isa: Isa, quads: usize) -> usize {
    POSITIONS * position_words(isa.lanes(), quads)
}

/// The spare line keeps the positions out of one another's cache sets.
fn position_words(lanes: usize, quads: usize) -> usize {
    quads * QUAD_WORDS * VECTORS * lanes + PANEL
}

pub fn product_words(isa: Isa, tiles: usize) -> usize {
    POSITIONS * (tiles.next_multiple_of(TILE_UNIT) * VECTORS * isa.lanes() + PANEL)
}

pub fn multiply(isa: Isa, product: &Product) {
    dispatch!(isa, simd => {
        let first = simd.enter(#[inline(always)] || product.transform_weights(simd, 0));
        let second = simd.enter(#[inline(always)] || product.transform_weights(simd, 1));
        simd.enter(#[inline(always)] || product.multiply_positions::<_, TILE_UNIT>(simd));
        product.write_sums(simd, [first, second]);
    });
}

impl Product<'_> {
    /// To `[position][quad][pair][vector]`. Gives what their crossed products add to each output.
    #[inline(always)]
    fn transform_weights<S: Simd>(&self, simd: S, vector: usize) -> Corners<S::Vector> {
        let quads = self.inputs.quads;
        let tap_quads = quads / self.slices;
        // A spare vector repeats the last.
        let column = (self.first_column + vector * S::LANES).min(self.stored_columns - S::LANES);
        let start = column / PANEL * TAPS * TAPS * quads * PANEL_QUAD + column % PANEL * QUAD;
        let tap_bytes = tap_quads * PANEL_QUAD;
        let axes =
            [(self.slices, TAPS * TAPS * tap_bytes), (tap_quads, PANEL_QUAD), (TAPS * TAPS, tap_bytes)];
        let from = self.weights.skip(start).rows(axes, S::LANES * QUAD);
        let pair_words = VECTORS * S::LANES;
        let axes = [
            (quads, QUAD_WORDS * pair_words),
            (POSITIONS, position_words(S::LANES, quads)),
            (QUAD_WORDS, pair_words),
        ];
        let to = self.transformed.skip(vector * S::LANES).rows(axes, S::LANES);
        let mut crossed = [simd.zero(); POSITIONS];
        for slice in 0..self.slices {
            for own in 0..tap_quads {
                let quad = slice * tap_quads + own;
                unrolled!(pair in 0..QUAD_WORDS, {
                    let mut taps = [simd.zero(); TAPS * TAPS];
                    for tap in 0..TAPS * TAPS {
                        let bytes = from.at([slice, own, tap]);
                        bytes.prefetch(4 * PANEL_QUAD);
                        let low = bytes.load_as_pairs(simd, 0);
                        let high = bytes.load_as_pairs(simd, 2 * S::LANES);
                        taps[tap] = if pair == 0 { simd.evens(low, high) } else { simd.odds(low, high) };
                    }
                    let values = in_both_directions::<_, TAPS, SIDE, POSITIONS>(&taps, #[inline(always)] |[a, b, c]| {
                        let ends = simd.add_pairs(a, c);
                        [simd.add_pairs(a, a), simd.add_pairs(ends, b), simd.sub_pairs(ends, b), simd.add_pairs(c, c)]
                    });
                    for position in 0..POSITIONS {
                        to.at([quad, position, pair]).store(simd, 0, values[position]);
                        if pair == 1 {
                            let first = to.at([quad, position, 0]).load(simd, 0);
                            crossed[position] = simd.mul_add_pairs(first, values[position], crossed[position]);
                        }
                    }
                });
            }
        }
        transform_back(simd, &crossed)
    }

    #[inline(always)]
    fn product_axes<S: Simd>(&self) -> [(usize, usize); 2] {
        let tiles = self.inputs.tiles.next_multiple_of(TILE_UNIT);
        [(POSITIONS, tiles * VECTORS * S::LANES + PANEL), (tiles, VECTORS * S::LANES)]
    }

    #[inline(always)]
    fn multiply_positions<S: Simd, const TILES: usize>(&self, simd: S) {
        let Inputs { words, tiles, quads, position_pitch } = self.inputs;
        let width = VECTORS * S::LANES;
        let groups = tiles.div_ceil(TILES);
        let depth = quads * QUAD_WORDS;
        let a = words.rows(
            [(POSITIONS, position_pitch), (groups, TILES * depth), (TILES, depth), (quads, QUAD_WORDS)],
            QUAD_WORDS,
        );
        let b = self.transformed.rows(
            [(POSITIONS, position_words(S::LANES, quads)), (quads, QUAD_WORDS * width)],
            QUAD_WORDS * width,
        );
        let c = self.products.rows(self.product_axes::<S>(), width);
        for position in 0..POSITIONS {
            for group in 0..groups {
                let mut sums = [[simd.zero(); VECTORS]; TILES];
                for quad in 0..quads {
                    let b0 =
                        each!(simd, vector < VECTORS => b.at([position, quad]).load(simd, vector * S::LANES));
                    let b1 = each!(simd, vector < VECTORS => b.at([position, quad]).load(simd, width + vector * S::LANES));
                    unrolled!(tile in 0..TILES, {
                        let a0 = simd.pin(simd.splat(a.at([position, group, tile, quad]).get(0)));
                        let a1 = simd.pin(simd.splat(a.at([position, group, tile, quad]).get(1)));
                        for vector in 0..VECTORS {
                            let left = simd.add_pairs(a0, b1[vector]);
                            let right = simd.add_pairs(a1, b0[vector]);
                            sums[tile][vector] = simd.pin(simd.mul_add_pairs(left, right, sums[tile][vector]));
                        }
                    });
                }
                unrolled!(tile in 0..TILES, { c.at([position, group * TILES + tile]).store_vectors(simd, 0, sums[tile]) });
            }
        }
    }

    #[inline(always)]
    fn write_sums<S: Simd>(&self, simd: S, column_terms: [Corners<S::Vector>; VECTORS]) {
        let tiles = self.inputs.tiles;
        let width = VECTORS * S::LANES;
        let products = self.products.rows(self.product_axes::<S>(), width);
        let axes =
            [(OUTPUTS, tiles * OUTPUTS * self.pitch), (tiles, OUTPUTS * self.pitch), (OUTPUTS, self.pitch)];
        let to = self.sums.rows(axes, width);
        for tile in 0..tiles {
            let tile_terms = self.tile_terms.get(tile);
            for vector in 0..VECTORS {
                let mut sums = [simd.zero(); POSITIONS];
                for position in 0..POSITIONS {
                    sums[position] = products.at([position, tile]).load(simd, vector * S::LANES);
                }
                for (corner, sum) in transform_back(simd, &sums).into_iter().enumerate() {
                    let terms = simd
                        .add_integers(column_terms[vector][corner], simd.splat_integer(tile_terms[corner]));
                    let exact = simd.shift_right_signed(simd.sub_integers(sum, terms), GAIN_BITS);
                    to.at([corner / OUTPUTS, tile, corner % OUTPUTS]).store(simd, vector * S::LANES, exact);
                }
            }
        }
    }
}
