//! Planar depthwise layers: a task turns a few whole planes channels-last, runs a method for that layout on them, and
//! turns the result back. For an input gradient it runs every phase of the stride in between.

use super::last::{DepthwiseLast, across_cycles};
use super::lines::DepthwiseLines;
use super::planes::Depthwise;
use crate::kernels::depthwise::lines::VECTORS;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::lanes::{Finish, Pixels, lanes_to_planes, planes_to_lanes};
use crate::kernels::window::Planes;
use crate::layers::convolution::geometry::axis::Axis;
use crate::layers::convolution::geometry::places::Channels;
use crate::layers::convolution::geometry::{Geometry, Layout};
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::cuboid::Cuboid;
use crate::layers::split::{Parts, unravel};
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, PANEL, Src};

const MAX_FLOATS: usize = 1 << 20;
const MAX_PHASES: usize = 64;
/// With fewer channels, or with larger planes, a square kernel is better off with pixels in the lanes.
const MIN_CHANNELS: usize = 4;
const MAX_PIXELS: usize = 1 << 14;

#[derive(Clone, Copy)]
pub struct DepthwiseTurned {
    geometry: Geometry,
    isa: Isa,
    /// The channels of a task, in whole vectors.
    block: usize,
    /// It runs [`DepthwiseLast`], and not [`DepthwiseLines`].
    is_square: bool,
    is_backwards: bool,
    l2_floats: usize,
}

impl DepthwiseTurned {
    /// What a task has turned: one image's block of channels.
    fn turned(&self) -> Geometry {
        Geometry { batch: 1, groups: self.block, layout: Layout::ChannelsLast, ..self.geometry }
    }

    fn grid(&self) -> [usize; 2] {
        [self.geometry.batch, self.geometry.groups.div_ceil(self.block)]
    }

    fn for_each_part(&self, visit: impl FnMut(DepthwiseLines)) {
        let phases = self.turned().input_gradient_parts().take_while(|_| self.is_backwards);
        let parts = phases.chain((!self.is_backwards).then(|| self.turned()));
        parts.map(|part| DepthwiseLines::new(part, self.isa, true)).for_each(visit);
    }

    /// Pixels in a plane of the operand, the kernel and the result.
    fn areas(&self) -> [usize; 3] {
        let [input, kernel, output] = Geometry { groups: 1, ..self.turned() }.lens();
        if self.is_backwards { [output, kernel, input] } else { [input, kernel, output] }
    }

    fn buffers(&self) -> [usize; 3] {
        self.areas().map(|area| area.next_multiple_of(PANEL).saturating_mul(self.block))
    }

    fn task(&self, worker: &Worker, task: usize, tensors: &Tensors) {
        let Self { ref geometry, isa, .. } = *self;
        let [image, part] = unravel(task, self.grid());
        let block = self.block;
        let groups = part * block..geometry.groups.min((part + 1) * block);
        let mut slot = worker.slot;
        let [source, weights, sums] = self.buffers().map(|len| slot.take(len));
        let [source_area, taps, result_area] = self.areas();
        let first = image * geometry.groups + groups.start;
        if groups.len() + isa.lanes() <= block || (self.is_backwards && geometry.skips_inputs()) {
            worker.slot.part(0, self.slot_floats()).fill(0.0);
        }
        let turn = |from: Src, area: usize, to: Dst| {
            let to = Pixels { ahead: block * area, ..Pixels::line(to, area, block) };
            planes_to_lanes(isa, &Planes::lines(from, groups.len(), area), [0, 0], &to);
        };
        let operand = if self.is_backwards { tensors.grad_output } else { tensors.input };
        worker.timed(Phase::Input, || turn(operand.skip(first * source_area), source_area, source));
        worker.timed(Phase::Kernel, || turn(tensors.kernel.skip(groups.start * taps), taps, weights));
        let own = Tensors {
            input: source.src(),
            grad_output: source.src(),
            result: sums,
            epilogue: Epilogue::default(),
            ..*tensors
        };
        if self.is_square {
            DepthwiseLast::whole(self.turned(), isa, self.is_backwards).task(worker, 0, weights.src(), &own);
        } else {
            self.for_each_part(|lines| lines.output(worker, 0..lines.tasks(), weights.src(), &own));
        }
        let from = Pixels { ahead: block * result_area, ..Pixels::line(sums.src(), result_area, block) };
        let planes = Planes::lines(tensors.result.skip(first * result_area), groups.len(), result_area);
        let place = || {
            let channels = Channels { groups: groups.clone(), members: 0..1 };
            let whole =
                |side: fn(&Axis) -> usize| Cuboid { start: [image, 0, 0, 0], size: geometry.sides(1, side) };
            [if self.is_backwards {
                geometry.input_place(&whole(|axis| axis.input), [1; 3], &channels)
            } else {
                geometry.output_place(&whole(|axis| axis.outputs), &channels)
            }]
        };
        worker.timed(Phase::Output, || {
            tensors.finish(isa, groups.start, place, |&epilogue| {
                lanes_to_planes(isa, &from, [0, 0], &planes, &Finish { epilogue, accumulate: false })
            })
        });
    }
}

impl Method for DepthwiseTurned {
    const KIND: Kind = Kind::Direct;

    fn plan(&Job { geometry, goal, machine, .. }: &Job, _workers: usize, mut offer: impl FnMut(Self)) {
        let is_whole = geometry.all_axes().iter().all(|axis| axis.outputs == axis.target);
        if goal == Goal::KernelGradient || !geometry.is_planar() || !is_whole || geometry.inputs > 1 {
            return;
        }
        let isa = machine.isa.fitting(geometry.groups / (2 * VECTORS) + 1);
        let is_backwards = goal == Goal::InputGradient;
        let lines = Self {
            geometry,
            isa,
            block: VECTORS * isa.lanes(),
            is_square: false,
            is_backwards,
            l2_floats: machine.l2_floats,
        };
        if Depthwise::serves_one_to_one(&geometry)
            && (!is_backwards || geometry.axes[0].stride > 1)
            && geometry.groups >= MIN_CHANNELS
            && geometry.input_area().max(geometry.pixels()) <= MAX_PIXELS
        {
            let isa = machine.isa.fitting(geometry.groups);
            let channels =
                Parts::at_most(geometry.groups, isa.lanes(), L1_FLOATS / lines.areas().iter().sum::<usize>());
            offer(Self {
                isa,
                block: channels.longest().next_multiple_of(isa.lanes()),
                is_square: true,
                ..lines
            });
        }
        if DepthwiseLines::suits(&geometry, isa)
            && geometry.input_gradient_part_count() <= MAX_PHASES
            && lines.buffers().into_iter().fold(0, usize::saturating_add) <= MAX_FLOATS
        {
            offer(lines);
        }
    }

    fn label(&self) -> Label {
        Label::new(if self.is_square { "depthwise-across" } else { "depthwise-turned" })
    }

    fn slot_floats(&self) -> usize {
        self.buffers().iter().sum()
    }

    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let lanes = self.isa.lanes();
        let spill = if self.slot_floats() > self.l2_floats && !self.is_square { costs.fetch } else { 0.0 };
        let transpose = if self.buffers()[0] > 2 * L1_FLOATS || !self.is_square {
            costs.transpose_uncached
        } else {
            costs.transpose
        };
        let mut task =
            (self.slot_floats() / lanes) as f64 * (transpose + lanes as f64 * (costs.transpose_lane + spill));
        if self.is_square {
            task += costs.across_task + (self.block / lanes) as f64 * across_cycles(costs, &self.geometry);
        } else {
            task += costs.listed_call;
            self.for_each_part(|lines| task += lines.cycles(costs));
        }
        self.tasks() as f64 * task
    }

    fn run(&self, crew: &Crew, _shared: Dst, tensors: &Tensors) -> Outcome {
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, tensors));
        Outcome::Done
    }
}
