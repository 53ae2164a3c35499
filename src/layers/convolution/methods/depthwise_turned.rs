//! Planar depthwise layers of any shape: a task turns a few whole planes channels-last, and runs
//! [`DepthwiseLines`] on them. For an input gradient it runs every phase of the stride before it turns them back.

use super::depthwise_lines::DepthwiseLines;
use crate::kernels::depthwise::lines::VECTORS;
use crate::kernels::epilogue::Epilogue;
use crate::kernels::lanes::{Finish, Pixels, lanes_to_planes, planes_to_lanes};
use crate::kernels::window::Planes;
use crate::layers::convolution::geometry::{Geometry, Layout};
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::split::unravel;
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, PANEL, Src};

const MAX_FLOATS: usize = 1 << 20;
const MAX_PHASES: usize = 64;

#[derive(Clone, Copy)]
pub struct DepthwiseTurned {
    geometry: Geometry,
    isa: Isa,
    is_backwards: bool,
    l2_floats: usize,
}

impl DepthwiseTurned {
    /// What a task has turned: one image's block of channels.
    fn turned(&self) -> Geometry {
        Geometry {
            batch: 1,
            groups: VECTORS * self.isa.lanes(),
            layout: Layout::ChannelsLast,
            ..self.geometry
        }
    }

    fn grid(&self) -> [usize; 2] {
        [self.geometry.batch, self.geometry.groups.div_ceil(self.turned().groups)]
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
        self.areas().map(|area| area.next_multiple_of(PANEL).saturating_mul(self.turned().groups))
    }

    fn task(&self, worker: &Worker, task: usize, tensors: &Tensors) {
        let Self { ref geometry, isa, .. } = *self;
        let [image, part] = unravel(task, self.grid());
        let block = self.turned().groups;
        let groups = part * block..geometry.groups.min((part + 1) * block);
        let mut slot = worker.slot;
        let [source, weights, sums] = self.buffers().map(|len| slot.take(len));
        let [source_area, taps, result_area] = self.areas();
        let first = image * geometry.groups + groups.start;
        if groups.len() < block || (self.is_backwards && geometry.skips_inputs()) {
            worker.slot.part(0, self.slot_floats()).fill(0.0);
        }
        let turn = |from: Src, area: usize, to: Dst| {
            let to = Pixels { ahead: block * area, ..Pixels::line(to, area, block) };
            planes_to_lanes(isa, &Planes::lines(from, groups.len(), area), [0, 0], &to);
        };
        let operand = if self.is_backwards { tensors.grad_output } else { tensors.input };
        worker.timed(Phase::Input, || turn(operand.skip(first * source_area), source_area, source));
        worker.timed(Phase::Kernel, || turn(tensors.kernel.skip(groups.start * taps), taps, weights));
        let own = Tensors { input: source.src(), result: sums, epilogue: Epilogue::default(), ..*tensors };
        self.for_each_part(|lines| lines.output(worker, 0..lines.tasks(), weights.src(), &own));
        worker.timed(Phase::Output, || {
            let from = Pixels { ahead: block * result_area, ..Pixels::line(sums.src(), result_area, block) };
            let planes = tensors.result.part(first * result_area, groups.len() * result_area);
            let finish = Finish { epilogue: tensors.epilogue.in_registers(groups.start), accumulate: false };
            lanes_to_planes(isa, &from, [0, 0], &Planes::lines(planes, groups.len(), result_area), &finish);
            let remainder = tensors.epilogue.remainder().skip(0, first * result_area);
            if !remainder.is_nothing() {
                remainder.apply_to_line(isa, planes.src(), planes);
            }
        });
    }
}

impl Method for DepthwiseTurned {
    const KIND: Kind = Kind::Direct;

    fn plan(&Job { geometry, goal, machine, .. }: &Job, _workers: usize, mut offer: impl FnMut(Self)) {
        let isa = machine.isa.fitting(geometry.groups / (2 * VECTORS) + 1);
        let plan =
            Self { geometry, isa, is_backwards: goal == Goal::InputGradient, l2_floats: machine.l2_floats };
        let is_whole = geometry.all_axes().iter().all(|axis| axis.outputs == axis.target);
        if goal != Goal::KernelGradient
            && geometry.is_planar()
            && is_whole
            && DepthwiseLines::suits(&geometry, isa)
            && geometry.input_gradient_part_count() <= MAX_PHASES
            && plan.buffers().into_iter().fold(0, usize::saturating_add) <= MAX_FLOATS
        {
            offer(plan);
        }
    }

    fn label(&self) -> Label {
        Label::new("depthwise-turned")
    }

    fn slot_floats(&self) -> usize {
        self.buffers().iter().sum()
    }

    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let lanes = self.isa.lanes();
        let spill = if self.slot_floats() > self.l2_floats { costs.fetch } else { 0.0 };
        let vector = costs.transpose_uncached + lanes as f64 * (costs.transpose_lane + spill);
        let mut task = (self.slot_floats() / lanes) as f64 * vector + costs.listed_call;
        self.for_each_part(|lines| task += lines.cycles(costs));
        self.tasks() as f64 * task
    }

    fn run(&self, crew: &Crew, _shared: Dst, tensors: &Tensors) -> Outcome {
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, tensors));
        Outcome::Done
    }
}
