//! What detectors do with boxes: drop those that overlap a better one, and pool the features inside each.

use crate::error::{Error, require};
use crate::kernels::sample::weigh;
use crate::runtime::{Context, Subnormals};
use crate::simd::{Dst, Src};

pub const CORNERS: usize = 4;
/// The image, the class and the box.
pub const SELECTION_LEN: usize = 3;

#[derive(Clone, Copy)]
pub struct Suppression {
    pub classes: usize,
    pub boxes: usize,
    pub most_in_a_class: usize,
}

/// For each image and class, the boxes from the best to the worst.
pub struct Candidates<'a> {
    /// For each image and box, two opposite corners.
    pub corners: Src<'a>,
    pub order: Src<'a, i64>,
    /// Whether each one's score is high enough.
    pub are_good: Src<'a, u8>,
    pub most_overlap: f32,
}

/// The intersection of two boxes over their union.
fn overlap(one: [f32; CORNERS], other: [f32; CORNERS]) -> f32 {
    let mut areas = [1.0f32; 3];
    for axis in 0..2 {
        let [(low, high), (other_low, other_high)] =
            [one, other].map(|own| (own[axis].min(own[axis + 2]), own[axis].max(own[axis + 2])));
        areas[0] *= high - low;
        areas[1] *= other_high - other_low;
        areas[2] *= (high.min(other_high) - low.max(other_low)).max(0.0);
    }
    let [first, second, shared] = areas;
    if shared > 0.0 { shared / (first + second - shared) } else { 0.0 }
}

impl Suppression {
    /// Writes the selections, and gives their number.
    pub fn run(&self, candidates: &Candidates, selections: Dst<i64>) -> usize {
        let mut count = 0;
        for list in 0..candidates.order.len() / self.boxes {
            let image = list / self.classes;
            let corners =
                |number: i64| candidates.corners.array((image * self.boxes + number as usize) * CORNERS);
            let first = count;
            for rank in (list * self.boxes..(list + 1) * self.boxes)
                .filter(|&rank| candidates.are_good.get(rank) != 0)
            {
                if count - first == self.most_in_a_class {
                    break;
                }
                let number = candidates.order.get(rank);
                let mut selected = (first..count).map(|earlier| selections.get(earlier * SELECTION_LEN + 2));
                if !selected.any(|better| overlap(corners(better), corners(number)) > candidates.most_overlap)
                {
                    selections.set_array(
                        count * SELECTION_LEN,
                        [image as i64, (list % self.classes) as i64, number],
                    );
                    count += 1;
                }
            }
        }
        count
    }
}

/// Cuts each region into bins, and pools bilinear samples in each. The images and the results are channels-last.
#[derive(Clone, Copy)]
pub struct RegionPooling {
    pub images: usize,
    pub channels: usize,
    /// The height and the width of an image, and those of a result.
    pub size: [usize; 2],
    pub bins: [usize; 2],
    /// Along each side of a bin. Zero means one for each pixel.
    pub samples: usize,
    pub scale: f32,
    /// Coordinates count from a pixel's corner. Otherwise they count from its centre, and no region is under a pixel wide.
    pub is_half_pixel: bool,
    /// Of the weighted neighbours, as ONNX has it.
    pub takes_largest: bool,
}

/// A region's bins along one axis.
#[derive(Clone, Copy)]
struct Bins {
    start: f32,
    len: f32,
    samples: usize,
    side: usize,
}

impl Bins {
    /// The two pixels around each sample of a bin, with their weights. Outside the image those are zero.
    fn taps(self, bin: usize) -> impl Iterator<Item = (usize, f32)> {
        (0..self.samples).flat_map(move |sample| {
            let position =
                self.start + bin as f32 * self.len + (sample as f32 + 0.5) * self.len / self.samples as f32;
            let is_inside = (-1.0..=self.side as f32).contains(&position);
            let position = position.clamp(0.0, (self.side - 1) as f32);
            let fraction = position.fract();
            let weights = if is_inside { [1.0 - fraction, fraction] } else { [0.0; 2] };
            let low = (position as usize).min(self.side - 1);
            [(low, weights[0]), ((low + 1).min(self.side - 1), weights[1])]
        })
    }
}

impl RegionPooling {
    /// A bin may have this many samples for each pixel of the image's side, so that no region takes for ever.
    const MOST_SAMPLES_A_PIXEL: usize = 16;

    fn bins_of(&self, region: [f32; CORNERS], axis: usize) -> Bins {
        let shift = if self.is_half_pixel { 0.5 } else { 0.0 };
        // A region has x before y.
        let [start, end] =
            [region[1 - axis], region[3 - axis]].map(|coordinate| coordinate * self.scale - shift);
        let len =
            if self.is_half_pixel { end - start } else { (end - start).max(1.0) } / self.bins[axis] as f32;
        let samples = if self.samples > 0 { self.samples } else { len.ceil() as usize };
        Bins { start, len, samples, side: self.size[axis] }
    }

    pub fn run(
        &self,
        context: &Context,
        images: Src,
        regions: Src,
        owners: Src<i64>,
        results: Dst,
    ) -> Result<(), Error> {
        let bins_of = |region: usize| [0, 1].map(|axis| self.bins_of(regions.array(region * CORNERS), axis));
        for region in 0..owners.len() {
            require(
                (0..self.images as i64).contains(&owners.get(region)),
                Error::Argument("an index is out of range"),
            )?;
            let is_modest =
                bins_of(region).iter().all(|bins| bins.samples <= Self::MOST_SAMPLES_A_PIXEL * bins.side);
            require(is_modest, Error::Argument("a region is far larger than its image"))?;
        }
        let area = self.bins[0] * self.bins[1];
        context.crew(context.workers_for(4.0 * results.len() as f64), Subnormals::Keep).run(
            owners.len(),
            &|_, region| {
                let image =
                    images.skip(owners.get(region) as usize * self.size[0] * self.size[1] * self.channels);
                for bin in 0..area {
                    let result = results.part((region * area + bin) * self.channels, self.channels);
                    self.pool_bin(context, image, bins_of(region), bin, result);
                }
            },
        );
        Ok(())
    }

    fn pool_bin(&self, context: &Context, image: Src, [rows, columns]: [Bins; 2], bin: usize, result: Dst) {
        let samples = rows.samples * columns.samples;
        result.fill(if self.takes_largest && samples > 0 { f32::NEG_INFINITY } else { 0.0 });
        for (row, row_weight) in rows.taps(bin / self.bins[1]) {
            for (column, column_weight) in columns.taps(bin % self.bins[1]) {
                let pixel = image.part((row * self.size[1] + column) * self.channels, self.channels);
                let weight = row_weight * column_weight;
                if self.takes_largest {
                    crate::kernels::typed::zip(result.src(), pixel, result, |best, value| {
                        best.max(weight * value)
                    });
                } else {
                    weigh(context.isa, weight / samples as f32, pixel, result, true);
                }
            }
        }
    }
}
