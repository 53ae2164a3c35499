//! 3×3 convolutions of bytes by [Winograd's tiles](crate::kernels::bytes::winograd), with the bits of the plain sums.
//!
//! A task transforms some tiles, and then the weights a few columns at a time. So the model keeps only their bytes.

use super::{ByteInput, ByteOperands, ByteProduct};
use crate::error::Error;
use crate::kernels::bytes::target::{Sums, Target};
use crate::kernels::bytes::winograd::{
    self, GAIN_BITS, Inputs, OUTPUTS, POSITIONS, Product, SIDE, TAPS, TILE_UNIT, VECTORS,
};
use crate::kernels::bytes::{QUAD, has_fused_quads};
use crate::kernels::window_axis::WindowAxis;
use crate::layers::split::{Cut, balance, chunks, unravel};
use crate::runtime::{Context, Need, Scratch, Subnormals};
use crate::simd::{Dst, Isa, LINE_FLOATS, MAX_TILE_COLUMNS, PANEL};
use std::ops::Range;

/// Fewer would not repay the weights' transform.
const MIN_TILES: usize = 8;
const MAX_TILES: usize = 64;
const MIN_COLUMNS: usize = 9;

#[derive(Clone, Copy)]
pub struct ByteTiles(ByteProduct);

impl ByteTiles {
    /// If they are faster, and their sums fit 32 bits. The weights have no zero points.
    pub fn new(product: ByteProduct) -> Option<Self> {
        const MAX_DEPTH: usize = (i32::MAX as usize >> GAIN_BITS) / (255 * 128);
        let channels = product.windows.channels;
        // The widest vectors that the channels fill, and that are no wider than the columns.
        let isa = product.isa.fitting((1 << channels.trailing_zeros()).min(product.columns) / VECTORS);
        let layer = Self(ByteProduct { isa, ..product });
        let has_three_taps = |axis: &WindowAxis| [axis.window, axis.stride, axis.dilation] == [TAPS, 1, 1];
        let suits = product.windows.axes[1..].iter().all(has_three_taps)
            && product.groups == 1
            && channels.is_multiple_of(2 * isa.lanes())
            && product.depth() <= MAX_DEPTH;
        let pays =
            !has_fused_quads(product.isa) && layer.tiles() >= MIN_TILES && product.columns >= MIN_COLUMNS;
        (suits && pays).then_some(layer)
    }

    /// Images, slices, and rows and columns of tiles.
    fn grid(&self) -> [usize; 4] {
        let [stack, vertical, horizontal] = self.0.windows.axes.map(|axis| axis.outputs);
        [self.0.windows.images, stack, vertical.div_ceil(OUTPUTS), horizontal.div_ceil(OUTPUTS)]
    }

    fn tiles(&self) -> usize {
        self.grid().iter().product()
    }

    fn quads(&self) -> usize {
        self.0.depth() / (TAPS * TAPS) / QUAD
    }

    fn position_pitch(&self) -> usize {
        (MAX_TILES * self.quads() * 2).next_multiple_of(LINE_FLOATS) + LINE_FLOATS
    }

    /// Words for a pixel of padding, the inputs, their terms, the weights, the products, the sums, and their floats.
    fn buffers(&self) -> [usize; 7] {
        let isa = self.0.isa;
        let outputs = MAX_TILES * OUTPUTS * OUTPUTS;
        [
            self.0.windows.channels / QUAD,
            POSITIONS * self.position_pitch(),
            outputs,
            winograd::weight_words(isa, self.quads()),
            winograd::product_words(isa, MAX_TILES),
            outputs * MAX_TILE_COLUMNS,
            MAX_TILES * OUTPUTS * MAX_TILE_COLUMNS,
        ]
        .map(|len| len.next_multiple_of(LINE_FLOATS))
    }

    pub fn need(&self, context: &Context) -> Need {
        Need::slots::<f32>(self.buffers().iter().sum(), self.0.workers(context))
    }

    pub fn run(&self, context: &Context, workspace: Dst, operands: &ByteOperands) -> Result<(), Error> {
        let need = self.need(context);
        let scratch = Scratch::within(need, workspace)?;
        let cuts = [
            Cut { len: self.tiles(), unit: TILE_UNIT, limit: MAX_TILES, overhead: TILE_UNIT },
            Cut { len: self.0.columns, unit: VECTORS * PANEL, limit: usize::MAX, overhead: PANEL },
        ];
        let [tiles, columns] = balance(1, cuts, need.workers);
        let crew = context.crew(need.workers, Subnormals::Keep).with_scratch(&scratch);
        crew.run(tiles.count * columns.count, &|worker, task| {
            let [tile_part, column_part] = unravel(task, [tiles.count, columns.count]);
            self.run_block(worker.slot, tiles.get(tile_part), columns.get(column_part), operands);
        });
        Ok(())
    }

    fn run_block(&self, mut slot: Dst, tiles: Range<usize>, columns: Range<usize>, operands: &ByteOperands) {
        let isa = self.0.isa;
        let [padding, words, terms, transformed, products, sums, spare] =
            self.buffers().map(|len| slot.take(len));
        let inputs =
            Inputs { words, tiles: tiles.len(), quads: self.quads(), position_pitch: self.position_pitch() };
        self.transform_inputs(operands.input, padding.cast(), tiles.clone(), &inputs);
        inputs.find_terms(isa, terms.cast());
        let width = VECTORS * isa.lanes();
        for columns in chunks(columns, MAX_TILE_COLUMNS) {
            let pitch = columns.len().next_multiple_of(width);
            for first_column in columns.clone().step_by(width) {
                let product = Product {
                    inputs,
                    tile_terms: terms.src().cast(),
                    weights: operands.weights,
                    slices: self.0.windows.axes[0].window,
                    first_column,
                    stored_columns: self.0.columns.next_multiple_of(PANEL),
                    transformed,
                    products,
                    sums: sums.skip(first_column - columns.start),
                    pitch,
                };
                winograd::multiply(isa, &product);
            }
            let all = Sums {
                integers: sums.src(),
                pitch,
                first_row: 0,
                rows: 0,
                first_column: columns.start,
                columns: columns.len(),
            };
            self.store(isa, tiles.clone(), &all, &operands.target, spare);
        }
    }

    /// The tiles of a range that lie side by side: the place of the first, and their numbers within the range.
    fn runs(&self, tiles: Range<usize>) -> impl Iterator<Item = ([usize; 4], Range<usize>)> {
        let grid = self.grid();
        let mut done = 0;
        std::iter::from_fn(move || {
            let place = (done < tiles.len()).then(|| unravel(tiles.start + done, grid))?;
            let run = done..tiles.len().min(done + grid[3] - place[3]);
            done = run.end;
            Some((place, run))
        })
    }

    fn transform_inputs(&self, input: ByteInput, padding: Dst<u8>, tiles: Range<usize>, inputs: &Inputs) {
        let windows = &self.0.windows;
        let [stack, vertical, horizontal] = &windows.axes;
        let padding = padding.part(0, windows.channels);
        padding.fill(input.zero);
        let inside = |axis: &WindowAxis, output: usize, tap: usize| {
            Some(axis.position(output, tap) as usize).filter(|&position| position < axis.input)
        };
        for ([image, z, tile_row, first_column], run) in self.runs(tiles) {
            for slice in 0..stack.window {
                let plane = inside(stack, z, slice).map(|own| image * stack.input + own);
                let rows: [Option<usize>; SIDE] = std::array::from_fn(|row| {
                    Some(plane? * vertical.input + inside(vertical, tile_row * OUTPUTS, row)?)
                });
                for (tile, tile_column) in run.clone().zip(first_column..) {
                    let mut pixels = [padding.src(); POSITIONS];
                    for (at, pixel) in pixels.iter_mut().enumerate() {
                        if let Some((row, column)) =
                            rows[at / SIDE].zip(inside(horizontal, tile_column * OUTPUTS, at % SIDE))
                        {
                            *pixel = input
                                .bytes
                                .part((row * horizontal.input + column) * windows.pitch, windows.channels);
                        }
                    }
                    inputs.transform(self.0.isa, tile, slice * windows.channels, &pixels, input.zero);
                }
            }
        }
    }

    /// `all` has the sums of all the tiles, as the kernel leaves them.
    fn store(&self, isa: Isa, tiles: Range<usize>, all: &Sums, target: &Target, spare: Dst) {
        let [depth, height, width] = self.0.windows.axes.map(|axis| axis.outputs);
        for ([image, z, tile_row, tile_column], run) in self.runs(tiles.clone()) {
            let x = tile_column * OUTPUTS;
            for (row, y) in (tile_row * OUTPUTS..height).take(OUTPUTS).enumerate() {
                let line = Sums {
                    integers: all.integers.skip((row * tiles.len() + run.start) * OUTPUTS * all.pitch),
                    first_row: ((image * depth + z) * height + y) * width + x,
                    rows: (run.len() * OUTPUTS).min(width - x),
                    ..*all
                };
                target.store(isa, &line, spare);
            }
        }
    }
}
