//! Finds the outputs that a transform cannot be trusted with, from a map of each input pixel's peak over the channels.

use super::WILD_INPUT;
use crate::kernels::peaks::{Extremes, extremes, raise_pixel_peaks};
use crate::kernels::window::{Planes, Window, within};
use crate::layers::convolution::methods::tiles::Tiling;
use crate::layers::split::{Region, regions, unravel};
use crate::runtime::Costs;
use crate::runtime::blocks::L1_FLOATS;
use crate::simd::{Dst, PANEL, Src};
use std::ops::Range;

/// Below this, a transform may scale a window's inputs into the subnormals, which are flushed.
const FAINT_INPUT: f32 = 1e-24;

/// A window's peak may be this many times below its tile's, where few products are summed.
const MAX_CONTRAST: f32 = 32.0;

/// An output that is to be computed again.
#[derive(Clone, Copy)]
pub struct Suspect {
    pub image: usize,
    pub output: [usize; 2],
    /// Of its window. If that is zero or NaN, so is the sum.
    pub peak: f32,
}

/// A list of them in scratch memory, for a block of tiles of one group.
pub struct Suspects<'a> {
    pub(super) group: usize,
    first_tile: usize,
    /// For each, its number among the block's outputs, and its window's peak.
    pairs: Dst<'a>,
    count: usize,
    pub has_wild_input: bool,
}

impl<'a> Suspects<'a> {
    pub fn floats(tiling: &Tiling, tiles: usize) -> usize {
        (2 * tiles * tiling.outputs[0] * tiling.outputs[1]).next_multiple_of(PANEL)
    }

    pub(super) fn iter(&self, tiling: &Tiling) -> impl Iterator<Item = Suspect> {
        (0..self.count).map(|index| {
            let number = self.pairs.get(2 * index) as usize;
            let [tile, y, x] = unravel(number, [usize::MAX, tiling.outputs[0], tiling.outputs[1]]);
            let [image, row, column] =
                unravel(self.first_tile + tile, [usize::MAX, tiling.grid[0], tiling.grid[1]]);
            let (image, first) =
                tiling.locate(&Region { image, start: [row, column], size: [1, 1], offset: 0 });
            let dilation = tiling.geometry.each(|axis| axis.dilation);
            let output = [first[0] + y * dilation[0], first[1] + x * dilation[1]];
            Suspect { image, output, peak: self.pairs.get(2 * index + 1) }
        })
    }

    fn push(&mut self, number: usize, peak: f32) {
        self.pairs.set(2 * self.count, number as f32);
        self.pairs.set(2 * self.count + 1, peak);
        self.count += 1;
    }
}

/// One axis of a region. Inputs are counted from its first window's start, in steps of the dilation.
struct Side {
    /// Those that exist. The last tile may have room for more.
    outputs: usize,
    stride: usize,
    taps: usize,
    /// The inputs that are no padding. The map holds these.
    inside: Range<usize>,
}

impl Side {
    /// The part of the map under `len` inputs from this output's first.
    fn mapped(&self, output: usize, len: usize) -> Range<usize> {
        let clip = |input: usize| input.max(self.inside.start).min(self.inside.end) - self.inside.start;
        clip(output * self.stride)..clip(output * self.stride + len)
    }

    fn window(&self, output: usize) -> Range<usize> {
        self.mapped(output, self.taps)
    }

    /// Whether no window of these outputs holds padding alone.
    fn meets_inputs(&self, outputs: &Range<usize>) -> bool {
        !self.window(outputs.start).is_empty() && !self.window(outputs.end - 1).is_empty()
    }
}

/// The peaks under one region.
struct Map<'a> {
    tiling: &'a Tiling,
    input: Src<'a>,
    group: usize,
    image: usize,
    sides: [Side; 2],
    window: Window,
    peaks: Src<'a>,
}

impl Tiling {
    /// The inputs from the first to the last that a tile's patches hold. They may reach past its windows.
    fn footprint(&self) -> [usize; 2] {
        (0..self.sub_kernels()).fold([0; 2], |longest, index| {
            let first_tap = self.sub_kernel(index).first_tap;
            [0, 1].map(|i| {
                longest[i].max(first_tap[1 + i] + (self.points[i] - 1) * self.geometry.axes[i].stride + 1)
            })
        })
    }

    pub(super) fn map_floats(&self) -> usize {
        self.footprint().iter().product::<usize>().max(L1_FLOATS) + PANEL
    }

    /// For one tile.
    pub fn survey_cycles(&self, costs: &Costs) -> f64 {
        let pixels = self.advance()[0] * self.advance()[1];
        // One more vector for each pixel joins its lanes.
        costs.survey * (pixels * (self.depth().div_ceil(self.isa.lanes()) + 1)) as f64
    }

    /// Rounding grows with the square root of the terms, where their signs agree.
    fn max_contrast(&self) -> f32 {
        const FEW_TERMS: f32 = 600.0;
        let terms = (self.geometry.inputs * self.geometry.taps()) as f32;
        MAX_CONTRAST * (FEW_TERMS / terms).sqrt().clamp(0.25, 1.0)
    }

    /// `list` has [`Suspects::floats`], and `temporary` [`Self::map_floats`].
    pub fn survey<'a>(
        &self,
        input: Src,
        group: usize,
        tiles: Range<usize>,
        list: Dst<'a>,
        temporary: Dst,
    ) -> Suspects<'a> {
        let mut suspects =
            Suspects { group, first_tile: tiles.start, pairs: list, count: 0, has_wild_input: false };
        let footprint = self.footprint();
        let advance = [0, 1].map(|i| self.advance()[i].saturating_mul(self.geometry.axes[i].stride));
        let fitting =
            |i: usize, room: usize| (room.saturating_sub(footprint[i]) / advance[i] + 1).min(self.grid[i]);
        let reach = |i: usize, tiles: usize| (tiles - 1) * advance[i] + footprint[i];
        let columns = fitting(1, L1_FLOATS / footprint[0]);
        for region in regions(tiles, self.grid, [fitting(0, L1_FLOATS / reach(1, columns)), columns]) {
            let reach = [0, 1].map(|i| reach(i, region.size[i]));
            if let Some(map) = Map::new(self, input, group, &region, reach, temporary) {
                map.list_suspects(&region, footprint, &mut suspects);
            }
        }
        suspects
    }
}

impl<'a> Map<'a> {
    /// `None` if the region has no outputs, or only padding under it.
    fn new(
        tiling: &'a Tiling,
        input: Src<'a>,
        group: usize,
        region: &Region,
        reach: [usize; 2],
        peaks: Dst<'a>,
    ) -> Option<Self> {
        let geometry = &tiling.geometry;
        let (image, first) = tiling.locate(region);
        let origin = [0, 1].map(|i| geometry.axes[i].position(first[i] * tiling.spread, 0));
        let sides = [0, 1].map(|i| {
            let axis = &geometry.axes[i];
            let outputs = axis.outputs.saturating_sub(first[i]).div_ceil(axis.dilation);
            Side {
                outputs: outputs.min(region.size[i] * tiling.outputs[i]),
                stride: axis.stride * tiling.spread,
                taps: axis.taps,
                inside: within(origin[i], axis.dilation, axis.input, reach[i]),
            }
        });
        if sides.iter().any(|side| side.outputs == 0 || side.inside.is_empty()) {
            return None;
        }
        let step = geometry.each(|axis| axis.dilation);
        let start = [0, 1].map(|i| origin[i] + (sides[i].inside.start * step[i]) as isize);
        let window = Window { start, step, size: [0, 1].map(|i| sides[i].inside.len()) };
        let map = Self { tiling, input, group, image, sides, window, peaks: peaks.src() };
        peaks.part(0, window.size[0] * window.size[1] + PANEL).fill(0.0);
        map.slices().for_each(|planes| raise_pixel_peaks(tiling.isa, &planes, &window, peaks));
        Some(map)
    }

    /// The planes that each tap of the stack meets.
    fn slices(&self) -> impl Iterator<Item = Planes<Src<'a>>> {
        let geometry = &self.tiling.geometry;
        (0..geometry.stack.taps)
            .map(|tap| geometry.input_planes(self.input, [self.image, tap], self.group, 0..geometry.inputs))
            .filter(|planes| planes.size[0] > 0)
    }

    fn list_suspects(&self, region: &Region, footprint: [usize; 2], suspects: &mut Suspects) {
        let all = self.sides.each_ref().map(|side| 0..side.outputs);
        if self.uneven_peak(&all, &self.window.size.map(|len| 0..len)).is_none() {
            return;
        }
        let each = self.tiling.outputs;
        for tile in 0..region.size[0] * region.size[1] {
            let place = unravel(tile, region.size);
            let outputs =
                [0, 1].map(|i| place[i] * each[i]..self.sides[i].outputs.min((place[i] + 1) * each[i]));
            let patch = [0, 1].map(|i| self.sides[i].mapped(outputs[i].start, footprint[i]));
            let Some(mut peak) = self.uneven_peak(&outputs, &patch) else { continue };
            let is_wild = !is_tame(peak);
            if is_wild {
                (suspects.has_wild_input, peak) = (true, self.tame_peak(&patch));
            }
            let trusted = (peak / self.tiling.max_contrast()).max(FAINT_INPUT);
            // Only a wild input could make a window suspect that holds a trusted one.
            let enough = if is_wild { f32::NAN } else { trusted };
            for y in outputs[0].clone() {
                let rows = self.sides[0].window(y);
                let row = (region.offset + tile) * each[0] + y - outputs[0].start;
                for x in outputs[1].clone() {
                    let peak = self.peak(&rows, self.sides[1].window(x), enough);
                    if !(trusted..WILD_INPUT).contains(&peak) {
                        suspects.push(row * each[1] + x - outputs[1].start, peak);
                    }
                }
            }
        }
    }

    /// The peak of a patch, unless a glance shows that all these outputs are right.
    fn uneven_peak(&self, outputs: &[Range<usize>; 2], patch: &[Range<usize>; 2]) -> Option<f32> {
        if outputs.iter().chain(patch).any(Range::is_empty) {
            return None;
        }
        let row = self.window.size[1];
        let corner = self.peaks.skip(patch[0].start * row + patch[1].start);
        let Extremes { lowest, peak } =
            extremes(self.tiling.isa, corner, row, patch.each_ref().map(Range::len));
        let is_even = is_tame(peak)
            && lowest >= (peak / self.tiling.max_contrast()).max(FAINT_INPUT)
            && (0..2).all(|i| self.sides[i].meets_inputs(&outputs[i]));
        (peak != 0.0 && !is_even).then_some(peak)
    }

    /// The peak of some pixels, or any of theirs that is `enough`.
    fn peak(&self, rows: &Range<usize>, columns: Range<usize>, enough: f32) -> f32 {
        let mut peak = 0.0;
        for y in rows.clone() {
            let line = self.peaks.part(y * self.window.size[1] + columns.start, columns.len());
            for value in (0..line.len()).map(|x| line.get(x)) {
                if value >= enough || value.is_nan() {
                    return value;
                }
                peak = if value > peak { value } else { peak };
            }
        }
        peak
    }

    /// The peak of what is really transformed, which leaves out the wild inputs.
    fn tame_peak(&self, [rows, columns]: &[Range<usize>; 2]) -> f32 {
        let of_pixel = |(y, x): (usize, usize)| {
            let mapped = self.peaks.get(y * self.window.size[1] + x);
            if is_tame(mapped) {
                return mapped;
            }
            let [y, x] =
                [(0, y), (1, x)].map(|(i, at)| self.window.start[i] as usize + at * self.window.step[i]);
            let magnitudes = self.slices().flat_map(|planes| {
                let pixel = planes.data.skip(y * planes.row + x * planes.column);
                (0..planes.count).map(move |plane| pixel.get(plane * planes.stride).abs())
            });
            magnitudes.filter(|&magnitude| is_tame(magnitude)).fold(0.0, f32::max)
        };
        rows.clone().flat_map(|y| columns.clone().map(move |x| (y, x))).map(of_pixel).fold(0.0, f32::max)
    }
}

fn is_tame(magnitude: f32) -> bool {
    magnitude < WILD_INPUT
}
