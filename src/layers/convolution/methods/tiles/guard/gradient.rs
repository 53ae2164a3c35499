//! Notices a kernel gradient that the rounding of masked values may have swamped.
//!
//! A value that meets only zeros adds nothing, however large it is, but its tile's other products share its rounding.
//! That holds for either operand, and a transposed layer exchanges the two.

use crate::kernels::peaks::{extremes, peak, raise_pixel_peaks};
use crate::kernels::window::{Planes, Window};
use crate::layers::convolution::geometry::axis::Axis;
use crate::layers::convolution::geometry::places::{CHANNEL, GROUP};
use crate::layers::convolution::job::Tensors;
use crate::layers::convolution::methods::tiles::Tiling;
use crate::layers::split::{Parts, unravel};
use crate::runtime::Crew;
use crate::simd::{Dst, Isa, PANEL, Src};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most rounding in any element, over the input's peak times the norm of one channel of the output's gradient.
const ROUNDING: f64 = 4e-5;
/// The rounding that is allowed, over the result's peak.
const TOLERANCE: f64 = 1e-3;

const RUN_PIXELS: usize = 1024;
/// The sums of this many parts are added in order, so that the verdict does not depend on the threads.
const PARTS: usize = 16;

impl Tiling {
    /// The result is complete. Each worker's slot has [`Self::map_floats`].
    pub fn may_be_swamped(&self, crew: &Crew, tensors: &Tensors) -> bool {
        let geometry = &self.geometry;
        let runs_of = |data, strides, channels, pixels| {
            let grid = [geometry.batch, geometry.groups, usize::div_ceil(pixels, RUN_PIXELS)];
            Runs { isa: self.isa, data, strides, channels, pixels, grid }
        };
        let inputs = runs_of(tensors.input, geometry.input_strides(), geometry.inputs, geometry.input_area());
        let output_area = geometry.volume(|axis| axis.outputs);
        let grads = runs_of(tensors.grad_output, geometry.output_strides(), geometry.outputs, output_area);
        let may_mask = geometry.axes.iter().any(|axis| self.pairs_with_nothing(axis))
            || grads.has_zero_pixel(crew)
            || inputs.has_zero_pixel(crew);
        may_mask && {
            let allowed = TOLERANCE * f64::from(peak(self.isa, tensors.result.src()));
            ROUNDING * self.scale_of_rounding(crew, tensors.input, &grads) > allowed
        }
    }

    /// Whether some input lies past the last window, or some window may hold padding alone.
    fn pairs_with_nothing(&self, axis: &Axis) -> bool {
        let last = (axis.outputs - 1) * self.spread;
        axis.position(last, axis.taps - 1) + 1 < axis.input as isize
            || [0, last].iter().any(|&output| axis.live_taps_of(output).is_empty())
            || axis.input < axis.dilation
    }

    /// The input's peak, times the norm of the gradient's peaks in a group. No channel has a larger norm.
    fn scale_of_rounding(&self, crew: &Crew, input: Src, grads: &Runs) -> f64 {
        let runs = Parts::new(grads.count(), 1, PARTS.min(input.len()));
        let inputs = Parts::new(input.len(), 1, runs.count);
        let mut squares = [0.0; PARTS];
        let mut input_peaks = [0.0; PARTS];
        let slots = (Dst::new(&mut squares), Dst::new(&mut input_peaks));
        crew.run(runs.count, &|worker, part| {
            let of_run = |run| {
                let peaks = grads.peaks(run, worker.slot, |_| false);
                (0..peaks.len()).map(|pixel| f64::from(peaks.get(pixel)).powi(2)).sum::<f64>()
            };
            slots.0.set(part, runs.get(part).map(of_run).sum());
            slots.1.set(part, peak(self.isa, input.part(inputs.get(part).start, inputs.get(part).len())));
        });
        let norm = (squares.iter().sum::<f64>() / self.geometry.groups as f64).sqrt();
        f64::from(input_peaks.into_iter().fold(0.0, f32::max)) * norm
    }
}

/// The pixels of an operand, in runs within one image and one group.
struct Runs<'a> {
    isa: Isa,
    data: Src<'a>,
    strides: [usize; 6],
    channels: usize,
    pixels: usize,
    grid: [usize; 3],
}

impl Runs<'_> {
    fn count(&self) -> usize {
        self.grid.iter().product()
    }

    /// Whether some pixel is zero in all channels of a group. Usually the first few channels settle that.
    fn has_zero_pixel(&self, crew: &Crew) -> bool {
        let has_zero = |peaks: Src| extremes(self.isa, peaks, 0, [1, peaks.len()]).lowest == 0.0;
        let is_found = AtomicBool::new(false);
        crew.run_ranges(self.count(), 1, &|worker, mut runs| {
            let peaks = |run| self.peaks(run, worker.slot, |peaks| !has_zero(peaks));
            is_found.fetch_or(runs.any(|run| has_zero(peaks(run))), Relaxed);
        });
        is_found.into_inner()
    }

    /// The peaks of a run's pixels, over more and more channels until they are `enough`.
    fn peaks<'m>(&self, run: usize, map: Dst<'m>, enough: impl Fn(Src) -> bool) -> Src<'m> {
        let [image, group, run] = unravel(run, self.grid);
        let stride = self.strides[CHANNEL];
        let column = self.strides[3];
        let len = RUN_PIXELS.min(self.pixels - run * RUN_PIXELS);
        let window = Window { start: [0, (run * RUN_PIXELS) as isize], step: [1, 1], size: [1, len] };
        map.part(0, len + PANEL).fill(0.0);
        let peaks = map.src().part(0, len);
        let mut done = 0;
        while done < self.channels && (done == 0 || !enough(peaks)) {
            let count = done.max(if stride == 1 { self.isa.lanes() } else { 1 }).min(self.channels - done);
            let data = self.data.skip(image * self.strides[0] + group * self.strides[GROUP] + done * stride);
            let planes = Planes { data, count, stride, size: [1, self.pixels], row: 0, column };
            raise_pixel_peaks(self.isa, &planes, &window, map);
            done += count;
        }
        peaks
    }
}
