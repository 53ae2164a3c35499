//! Depthwise layers with the usual square kernels, straight from a channels-last input.

use super::planes::{Depthwise, slide_over};
use super::{MAX_KERNEL_FLOATS, pack_by_tap};
use crate::kernels::depthwise::{Across, BLOCK, depthwise_across, depthwise_across_backwards};
use crate::layers::convolution::form::Form;
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::geometry::places::Channels;
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::cuboid::Cuboid;
use crate::layers::split::{Parts, unravel};
use crate::runtime::blocks::L1_FLOATS;
use crate::runtime::{Costs, Crew, Phase, Worker, settings};
use crate::simd::{Dst, Isa, Src};

/// Pixels this far apart share so few sets of the level-1 cache that the inputs of a block evict one another.
const CROWDING_CHANNELS: usize = 512;

#[derive(Clone, Copy)]
pub struct DepthwiseLast {
    geometry: Geometry,
    isa: Isa,
    bands: Parts,
    /// The kernel is `[tap][channel]` already.
    is_packed: bool,
    /// For the input gradient of a strided layer, whose bands are those of the input.
    is_backwards: bool,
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

impl DepthwiseLast {
    /// With one band for each image.
    pub fn whole(geometry: Geometry, isa: Isa, is_backwards: bool) -> Self {
        let height = if is_backwards { geometry.axes[0].input } else { geometry.axes[0].outputs };
        Self { geometry, isa, bands: Parts::at_most(height, 1, height), is_packed: true, is_backwards }
    }

    /// The kernel is `[tap][channel]`.
    pub fn task(&self, worker: &Worker, task: usize, kernel: Src, tensors: &Tensors) {
        let Self { ref geometry, isa, .. } = *self;
        let channels = Channels { groups: 0..geometry.groups, members: 0..1 };
        let [image, band] = unravel(task, [geometry.images(), self.bands.count]);
        let rows = self.bands.get(band);
        let (source, source_strides, place) = if self.is_backwards {
            let inputs =
                Cuboid { start: [image, 0, rows.start, 0], size: [1, 1, rows.len(), geometry.axes[1].input] };
            (tensors.grad_output, geometry.output_strides(), geometry.input_place(&inputs, [1; 3], &channels))
        } else {
            let outputs = geometry.outputs_at(image, [rows.start, 0], [rows.len(), geometry.axes[1].outputs]);
            (tensors.input, geometry.input_strides(), geometry.output_place(&outputs, &channels))
        };
        let across = Across {
            channels: geometry.groups,
            source: source.skip(image * source_strides[0]),
            source_pitch: source_strides[3],
            kernel,
            reversed: geometry.transposed,
            result: tensors.result.skip(place.offset),
            result_pitch: place.strides[3],
            fetches: geometry.lens()[0] > settings().l2_floats,
        };
        tensors.finish(
            isa,
            0,
            || [place],
            |epilogue| {
                worker.timed(Phase::Multiply, || {
                    if self.is_backwards {
                        let whole = slide_over(geometry, 0..geometry.axes[0].outputs);
                        depthwise_across_backwards(isa, &whole, &rows, &across, epilogue);
                    } else {
                        depthwise_across(isa, &slide_over(geometry, rows), &across, epilogue);
                    }
                })
            },
        );
    }
}

impl Method for DepthwiseLast {
    const KIND: Kind = Kind::Direct;

    fn reads(form: Form) -> bool {
        matches!(form, Form::Raw | Form::ByTap)
    }

    fn plan(&Job { geometry, goal, machine, form, .. }: &Job, _workers: usize, mut offer: impl FnMut(Self)) {
        let isa = machine.isa.fitting(geometry.groups / 2 + 1);
        let is_backwards = goal == Goal::InputGradient && geometry.axes[0].stride > 1;
        if (goal == Goal::Output || is_backwards)
            && !geometry.is_planar()
            && Depthwise::serves_one_to_one(&geometry)
            && geometry.groups >= isa.lanes()
            && geometry.lens()[1] <= MAX_KERNEL_FLOATS
        {
            let [height, width] = geometry.each(|axis| if is_backwards { axis.input } else { axis.outputs });
            let bands = Parts::at_most(height, 1, L1_FLOATS / (width * geometry.groups));
            offer(Self { geometry, isa, bands, is_packed: !form.is_raw(), is_backwards });
        }
    }

    fn label(&self) -> Label {
        Label { suffix: if self.is_packed { "-packed" } else { "" }, ..Label::new("depthwise-last") }
    }

    fn slot_floats(&self) -> usize {
        0
    }

    fn shared_floats(&self) -> usize {
        if self.is_packed { 0 } else { self.geometry.lens()[1] }
    }

    fn tasks(&self) -> usize {
        self.geometry.images() * self.bands.count
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let geometry = &self.geometry;
        let crowding =
            if geometry.groups.is_multiple_of(CROWDING_CHANNELS) { costs.crowded_slowdown } else { 1.0 };
        (geometry.images() * geometry.groups.div_ceil(self.isa.lanes())) as f64
            * across_cycles(costs, geometry)
            * crowding
            + costs.fetch
                * (geometry.lens()[if self.is_backwards { 0 } else { 2 }] + self.shared_floats()) as f64
    }

    fn run(&self, crew: &Crew, shared: Dst, tensors: &Tensors) -> Outcome {
        if !self.is_packed {
            pack_by_tap(self.isa, &self.geometry, tensors.kernel, shared);
        }
        let kernel = if self.is_packed { tensors.kernel } else { shared.src() };
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, kernel, tensors));
        Outcome::Done
    }
}
