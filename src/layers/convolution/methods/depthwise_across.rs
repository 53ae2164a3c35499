//! Depthwise layers by transposing a few whole planes so that channels lie in the lanes.

use super::depthwise::{Depthwise, slide_over};
use crate::kernels::depthwise::{Across, BLOCK, depthwise_across, depthwise_across_backwards};
use crate::kernels::epilogue::InRegisters;
use crate::kernels::lanes::{Finish, Pixels, lanes_to_planes, planes_to_lanes};
use crate::kernels::window::Planes;
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::split::{Parts, unravel};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, PANEL, Src};

const MAX_PIXELS: usize = 1 << 14;
/// The planes of one task, which stay in the level-1 cache.
const CACHED_FLOATS: usize = 4096;

#[derive(Clone, Copy)]
pub struct DepthwiseAcross {
    geometry: Geometry,
    isa: Isa,
    channels: Parts,
    /// For the input gradient of a strided layer, which it writes in one pass.
    backwards: bool,
}

/// Cycles to multiply one vector of channels of one image.
pub fn across_cycles(costs: &Costs, geometry: &Geometry) -> f64 {
    let [vertical, horizontal] = &geometry.axes;
    let side = vertical.taps as f64;
    // The taps that lie on the padding, if it keeps the size.
    let inside = |len: usize| (1.0 - side / 4.0 / len as f64).max(0.2);
    let tap_row = (costs.across_tap * BLOCK as f64 * side * inside(horizontal.input))
        .max((BLOCK * vertical.stride) as f64 + side);
    let blocks = (vertical.outputs * horizontal.outputs.div_ceil(BLOCK)) as f64;
    blocks * (side * inside(vertical.input) * tap_row + costs.across_block)
}

impl DepthwiseAcross {
    fn serves(geometry: &Geometry) -> bool {
        Depthwise::serves_one_to_one(geometry)
            && geometry.is_planar()
            && geometry.groups >= 4
            && geometry.input_area().max(geometry.pixels()) <= MAX_PIXELS
    }

    fn new(&Job { geometry, goal, machine, .. }: &Job) -> Self {
        let isa = machine.isa.fitting(geometry.groups);
        let limit = CACHED_FLOATS / (geometry.input_area() + geometry.pixels() + geometry.taps());
        Self {
            geometry,
            isa,
            backwards: goal == Goal::InputGradient,
            channels: Parts::at_most(geometry.groups, isa.lanes(), limit),
        }
    }

    /// Pixels in a plane of the input, the kernel and the output.
    fn areas(&self) -> [usize; 3] {
        [self.geometry.input_area(), self.geometry.taps(), self.geometry.pixels()]
    }

    fn buffers(&self) -> [usize; 3] {
        self.areas().map(|area| {
            area.next_multiple_of(PANEL) * self.channels.longest().next_multiple_of(self.isa.lanes())
        })
    }

    fn task(&self, worker: &Worker, task: usize, tensors: &Tensors) {
        let geometry = &self.geometry;
        let isa = self.isa;
        let [vertical, _] = self.geometry.axes;
        let mut slot = worker.slot;
        let [image, part] = unravel(task, [geometry.batch, self.channels.count]);
        let part = self.channels.get(part);
        let first = image * geometry.groups + part.start;
        let channels = part.len().next_multiple_of(isa.lanes());
        let [input, kernel, output] = self.buffers().map(|len| slot.take(len));
        let [input_area, taps, pixels] = self.areas();
        let mut ends = [(input, input_area, Phase::Input), (output, pixels, Phase::Output)];
        if self.backwards {
            ends.reverse();
        }
        let operand = if self.backwards { tensors.grad_output } else { tensors.input };
        let [(source, source_area, source_phase), (result, result_area, result_phase)] = ends;
        let transpose = |from: Src, area: usize, to: Dst| {
            let to = Pixels { ahead: part.len() * area, ..Pixels::line(to, area, channels) };
            planes_to_lanes(isa, &Planes::lines(from, part.len(), area), [0, 0], &to);
        };
        worker.timed(source_phase, || transpose(operand.skip(first * source_area), source_area, source));
        worker.timed(Phase::Kernel, || transpose(tensors.kernel.skip(part.start * taps), taps, kernel));
        let slide = slide_over(geometry, 0..vertical.outputs);
        let reversed = geometry.transposed;
        let across = Across {
            channels,
            pitch: channels,
            source: source.src(),
            kernel: kernel.src(),
            reversed,
            result,
            fetches: false,
        };
        worker.timed(Phase::Multiply, || {
            if self.backwards {
                depthwise_across_backwards(
                    isa,
                    &slide,
                    &(0..vertical.input),
                    &across,
                    &InRegisters::default(),
                );
            } else {
                depthwise_across(isa, &slide, &across, &InRegisters::default());
            }
        });
        let from =
            Pixels { ahead: part.len() * result_area, ..Pixels::line(result.src(), result_area, channels) };
        let to = Planes::lines(tensors.result.skip(first * result_area), part.len(), result_area);
        let finish = Finish { epilogue: tensors.epilogue.in_registers(part.start), accumulate: false };
        worker.timed(result_phase, || lanes_to_planes(isa, &from, [0, 0], &to, &finish));
        let remainder = tensors.epilogue.remainder().skip(0, first * result_area);
        if !remainder.is_nothing() {
            let planes = to.data.part(0, part.len() * result_area);
            remainder.apply_to_line(isa, planes.src(), planes);
        }
    }
}

impl Method for DepthwiseAcross {
    const KIND: Kind = Kind::Direct;

    fn plan(job: &Job, _workers: usize, mut offer: impl FnMut(Self)) {
        let is_strided_gradient = job.goal == Goal::InputGradient && job.geometry.axes[0].stride > 1;
        if (job.goal == Goal::Output || is_strided_gradient) && Self::serves(&job.geometry) {
            offer(Self::new(job));
        }
    }

    fn label(&self) -> Label {
        Label::new("depthwise-across")
    }

    fn slot_floats(&self) -> usize {
        self.buffers().iter().sum()
    }

    fn tasks(&self) -> usize {
        self.geometry.batch * self.channels.count
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let geometry = &self.geometry;
        let lanes = self.isa.lanes();
        let transposed: usize = self.areas().iter().map(|area| area.next_multiple_of(lanes)).sum();
        let per_pixel =
            if self.buffers()[0] > 2 * CACHED_FLOATS { costs.transpose_uncached } else { costs.transpose }
                + lanes as f64 * costs.transpose_lane;
        let vector = across_cycles(costs, geometry) + transposed as f64 * per_pixel;
        (geometry.batch * geometry.groups.div_ceil(lanes)) as f64 * vector
            + costs.across_task * self.tasks() as f64
    }

    fn run(&self, crew: &Crew, _shared: Dst, tensors: &Tensors) -> Outcome {
        crew.run_ranges(self.tasks(), 1, &|worker, tasks| {
            tasks.for_each(|task| self.task(worker, task, tensors))
        });
        Outcome::Done
    }
}
