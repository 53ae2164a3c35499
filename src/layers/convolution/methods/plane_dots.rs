//! The kernel gradient of a planar 1×1 layer, as dot products of its planes where they lie. With few channels on
//! one side, nothing pays for transposing the other.

use crate::kernels::dot::{Dots, ROW_UNIT, dots};
use crate::kernels::loops::View;
use crate::kernels::rearrange::{Mode, rearrange};
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::split::{Parts, unravel};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, PANEL, Src};

const MAX_FEW_CHANNELS: usize = 64;
const MAX_MANY_CHANNELS: usize = 16 * ROW_UNIT;
const MIN_PIXELS: usize = 4 * PANEL;
const MIN_STREAMS: usize = 4;
/// The longest running sum over runs of pixels.
const MAX_RUNS: usize = 512;

#[derive(Clone, Copy)]
pub struct PlaneDots {
    geometry: Geometry,
    isa: Isa,
    /// Of a plane. The few channels of a run stay in cache while the many stream by.
    runs: Parts,
    many: Parts,
}

/// The planes of one operand.
struct Side<'a> {
    data: Src<'a>,
    strides: [usize; 6],
    kernel_stride: usize,
}

impl Side<'_> {
    fn plane(&self, image: usize, group: usize, channel: usize) -> Src<'_> {
        let [image_stride, .., group_stride, channel_stride] = self.strides;
        self.data.skip(image * image_stride + group * group_stride + channel * channel_stride)
    }
}

impl PlaneDots {
    fn new(&Job { geometry, machine, .. }: &Job, workers: usize) -> Option<Self> {
        let few = geometry.inputs.min(geometry.outputs);
        let many = geometry.inputs.max(geometry.outputs);
        let pixels = geometry.input_area();
        if !(geometry.is_planar() && geometry.is_pointwise()) || few > MAX_FEW_CHANNELS || pixels < MIN_PIXELS
        {
            return None;
        }
        let runs = Parts::at_most(pixels, PANEL, machine.resident_floats() / (few + ROW_UNIT));
        let shared_out = many.div_ceil(workers.div_ceil(geometry.groups)).next_multiple_of(ROW_UNIT);
        let many = Parts::at_most(many, ROW_UNIT, shared_out.min(MAX_MANY_CHANNELS));
        (geometry.batch * runs.count <= MAX_RUNS).then_some(Self { geometry, isa: machine.isa, runs, many })
    }

    fn few(&self) -> usize {
        self.geometry.inputs.min(self.geometry.outputs)
    }

    fn grid(&self) -> [usize; 2] {
        [self.geometry.groups, self.many.count]
    }

    fn task(&self, worker: &Worker, task: usize, tensors: &Tensors) {
        let Self { ref geometry, isa, .. } = *self;
        let [group, part] = unravel(task, self.grid());
        let [group_stride, input_stride, output_stride] = geometry.kernel_strides();
        let inputs =
            Side { data: tensors.input, strides: geometry.input_strides(), kernel_stride: input_stride };
        let outputs = Side {
            data: tensors.grad_output,
            strides: geometry.output_strides(),
            kernel_stride: output_stride,
        };
        let [few, many] =
            if geometry.inputs <= geometry.outputs { [inputs, outputs] } else { [outputs, inputs] };
        let channels = self.many.get(part);
        let plane = geometry.input_area();
        let sums = View { data: worker.slot, strides: [channels.len(), 1] };
        let result = View {
            data: tensors.result.skip(group * group_stride + channels.start * many.kernel_stride),
            strides: [few.kernel_stride, many.kernel_stride],
        };
        for image in 0..geometry.batch {
            for run in self.runs.iter() {
                let product = Dots {
                    len: run.len(),
                    rows: channels.len(),
                    vectors: self.few(),
                    weights: many.plane(image, group, channels.start).skip(run.start),
                    weight_stride: plane,
                    inputs: few.plane(image, group, 0).skip(run.start),
                    input_stride: plane,
                    output: sums.data,
                    output_stride: channels.len(),
                };
                worker.timed(Phase::Multiply, || dots(isa, &product));
                let mode = if (image, run.start) == (0, 0) { Mode::Overwrite } else { Mode::Add };
                rearrange(isa, [self.few(), channels.len()], &sums.src(), &result, mode);
            }
        }
    }
}

impl Method for PlaneDots {
    const KIND: Kind = Kind::Direct;

    fn plan(job: &Job, workers: usize, offer: impl FnMut(Self)) {
        if job.goal == Goal::KernelGradient {
            Self::new(job, workers).map(offer);
        }
    }

    fn label(&self) -> Label {
        Label::new("plane-dots")
    }

    fn slot_floats(&self) -> usize {
        self.few() * self.many.longest()
    }

    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let Geometry { batch, groups, inputs, outputs, .. } = self.geometry;
        let pixels = self.geometry.input_area();
        let lanes = self.isa.lanes();
        let vectors = if self.few() > 2 { self.few().next_multiple_of(4) } else { 2 };
        let plane = costs.plane_dot_step * (pixels / lanes) as f64
            + costs.scalar_copy * (pixels % lanes) as f64
            + (costs.dot_sum + costs.scalar_copy) * self.runs.count as f64;
        // A call on so few planes is over before the CPU has learnt to fetch them ahead.
        let fetch = if inputs + outputs < MIN_STREAMS { costs.fetch_from_memory } else { costs.fetch / 2.0 };
        let image = (vectors * inputs.max(outputs).next_multiple_of(3)) as f64 * plane
            + fetch * ((inputs + outputs) * pixels) as f64
            + costs.copy_call * (self.runs.count * self.many.count) as f64;
        (batch * groups) as f64 * image
    }

    fn run(&self, crew: &Crew, _shared: Dst, tensors: &Tensors) -> Outcome {
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, tensors));
        Outcome::Done
    }
}
