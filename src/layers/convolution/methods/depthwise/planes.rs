//! Depthwise layers with the usual square kernels, straight from the input. They need no scratch memory.

use crate::kernels::depthwise::{Filter, MAX_SIDE, Slide, depthwise, depthwise_gradient};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::loops::Loops;
use crate::layers::convolution::geometry::axis::Axis;
use crate::layers::convolution::geometry::{Geometry, Layout};
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::split::{Parts, chunks, unravel};
use crate::runtime::{Costs, Crew, Phase};
use crate::simd::{Dst, Isa, Src};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Outputs in a band of rows. It bounds the length of the gradient's sums in f32, and keeps the lines that
/// one column of vectors has touched in cache for the next.
const BAND_PIXELS: usize = 16384;

#[derive(Clone, Copy)]
pub struct Depthwise {
    geometry: Geometry,
    isa: Isa,
    gradient: bool,
    bands: Parts,
}

/// For these rows of the outputs.
pub fn slide_over(geometry: &Geometry, rows: Range<usize>) -> Slide {
    let [vertical, horizontal] = &geometry.axes;
    Slide {
        side: vertical.taps,
        stride: vertical.stride,
        input_size: [vertical.input, horizontal.input],
        start: [vertical.position(rows.start, 0), horizontal.start],
        output_size: [rows.len(), horizontal.outputs],
    }
}

impl Depthwise {
    /// As [`Self::serves`], with one output channel for each input channel, and all of the stored taps.
    pub fn serves_one_to_one(geometry: &Geometry) -> bool {
        Self::serves(geometry) && geometry.outputs == 1 && geometry.taps() == geometry.kernel_area()
    }

    fn serves(geometry: &Geometry) -> bool {
        let [vertical, horizontal] = geometry.each(|axis| (axis.taps, axis.stride, axis.dilation));
        let (side, stride, dilation) = vertical;
        geometry.inputs == 1
            && geometry.is_dense()
            && geometry.stack == Axis::identity(1)
            && geometry.kernel_layout == Layout::ChannelsFirst
            && vertical == horizontal
            && dilation == 1
            && Slide::supports(side, stride)
            && geometry.axes[1].outputs <= BAND_PIXELS
    }

    fn new(&Job { geometry, goal, machine, .. }: &Job) -> Self {
        let [height, width] = geometry.each(|axis| axis.outputs);
        Self {
            geometry,
            isa: machine.isa.fitting(width),
            gradient: goal == Goal::KernelGradient,
            bands: Parts::at_most(height, 1, BAND_PIXELS / width),
        }
    }

    fn channels(&self) -> usize {
        self.geometry.groups * self.geometry.outputs
    }

    /// One band of one output plane, the input plane under it, and where the band lies in the output.
    fn band<'a>(&self, input: Src<'a>, plane: usize, band: usize) -> (Slide, Src<'a>, Range<usize>) {
        let geometry = &self.geometry;
        let rows = self.bands.get(band);
        let [vertical, horizontal] = &self.geometry.axes;
        let slide = slide_over(geometry, rows.clone());
        let area = vertical.input * horizontal.input;
        let source = if geometry.outputs == 1 { plane } else { plane / geometry.outputs };
        let first = plane * geometry.pixels() + rows.start * horizontal.outputs;
        (slide, input.part(source * area, area), first..first + rows.len() * horizontal.outputs)
    }

    fn output(&self, tasks: Range<usize>, tensors: &Tensors) {
        let [vertical, horizontal] = self.geometry.axes;
        let area = self.geometry.kernel_area();
        // The filter takes the bias, unless a scale must come first.
        let Epilogue { scale, bias, .. } = tensors.epilogue;
        let (bias, later) = if scale.is_some() { (None, bias) } else { (bias, None) };
        let rest = Epilogue { bias: later, ..tensors.epilogue };
        let mut filter = Filter { weights: [0.0; _], bias: 0.0 };
        let mut places = [0; MAX_SIDE * MAX_SIDE];
        let places = &mut places[..self.geometry.taps()];
        for (y, row) in places.chunks_mut(horizontal.taps).enumerate() {
            row.iter_mut().enumerate().for_each(|(x, place)| {
                *place = vertical.tap_index(y) * horizontal.kernel + horizontal.tap_index(x)
            });
        }
        for task in tasks {
            let [image, channel, band] =
                unravel(task, [self.geometry.batch, self.channels(), self.bands.count]);
            let (slide, input, outputs) = self.band(tensors.input, image * self.channels() + channel, band);
            let kernel = tensors.kernel.part(channel * area, area);
            filter.weights.iter_mut().zip(&*places).for_each(|(weight, &place)| *weight = kernel.get(place));
            filter.bias = bias.map_or(0.0, |bias| bias.get(channel));
            let band = tensors.result.part(outputs.start, outputs.len());
            depthwise(self.isa, &slide, &filter, input, band);
            if !rest.is_nothing() {
                rest.skip(channel, outputs.start).apply(
                    self.isa,
                    Loops::new([band.len()], [[0], [1]], |_| 0),
                    band,
                );
            }
        }
    }

    /// Returns whether the result is finite.
    fn gradient(&self, channels: Range<usize>, tensors: &Tensors) -> bool {
        /// Channels that go through the batch together, so that memory is read in long runs.
        const CHANNELS: usize = 16;
        let taps = self.geometry.taps();
        let mut finite = true;
        for channels in chunks(channels, CHANNELS) {
            let mut totals = [0.0; CHANNELS * MAX_SIDE * MAX_SIDE];
            let totals = &mut totals[..channels.len() * taps];
            for image in 0..self.geometry.batch {
                for (channel, totals) in channels.clone().zip(totals.chunks_mut(taps)) {
                    for band in 0..self.bands.count {
                        let (slide, input, outputs) =
                            self.band(tensors.input, image * self.channels() + channel, band);
                        depthwise_gradient(
                            self.isa,
                            &slide,
                            input,
                            tensors.grad_output.part(outputs.start, outputs.len()),
                            totals,
                        );
                    }
                }
            }
            totals
                .iter()
                .enumerate()
                .for_each(|(index, &total)| tensors.result.set(channels.start * taps + index, total as f32));
            finite &= totals.iter().all(|total| total.is_finite());
        }
        finite
    }
}

impl Method for Depthwise {
    const KIND: Kind = Kind::Direct;

    fn plan(job: &Job, _workers: usize, mut offer: impl FnMut(Self)) {
        if job.goal != Goal::InputGradient && job.geometry.is_planar() && Self::serves(&job.geometry) {
            offer(Self::new(job));
        }
    }

    fn label(&self) -> Label {
        Label::new("depthwise")
    }

    fn slot_floats(&self) -> usize {
        0
    }

    fn may_be_untrusted(&self) -> bool {
        self.gradient
    }

    fn tasks(&self) -> usize {
        self.channels() * if self.gradient { 1 } else { self.geometry.batch * self.bands.count }
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let [vertical, horizontal] = &self.geometry.axes;
        let steps =
            (self.bands.longest() + vertical.taps / 2) * horizontal.outputs.div_ceil(self.isa.lanes());
        // A larger kernel's gradient has more sums than there are registers.
        let per_tap =
            if self.gradient && vertical.taps > 3 { costs.slide_spilled_tap } else { costs.slide_tap };
        let moves = vertical.taps * vertical.stride * (vertical.stride - 1) + 1;
        let step = per_tap * self.geometry.taps() as f64 + costs.slide_move * moves as f64;
        (self.geometry.batch * self.channels() * self.bands.count) as f64
            * (steps as f64 * step + costs.slide_plane)
    }

    fn run(&self, crew: &Crew, _shared: Dst, tensors: &Tensors) -> Outcome {
        let finite = AtomicBool::new(true);
        crew.run_ranges(self.tasks(), 1, &|worker, tasks| {
            worker.timed(Phase::Multiply, || {
                if self.gradient {
                    finite.fetch_and(self.gradient(tasks, tensors), Relaxed);
                } else {
                    self.output(tasks, tensors);
                }
            });
        });
        Outcome::trusted_if(finite.into_inner())
    }
}
