//! Depthwise layers with the usual square kernels, straight from a channels-last input.

use super::depthwise::{Depthwise, slide_over};
use super::depthwise_across::across_cycles;
use crate::kernels::depthwise::{Across, depthwise_across, depthwise_across_backwards};
use crate::kernels::loops::View;
use crate::kernels::rearrange::{Mode, rearrange};
use crate::layers::convolution::form::Form;
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::convolution::places::Channels;
use crate::layers::cuboid::Cuboid;
use crate::layers::split::{Parts, unravel};
use crate::runtime::{Costs, Crew, Phase, settings};
use crate::simd::{Dst, Isa, Src};

/// A band of outputs is still in the level-1 cache for the rest of the epilogue, unless one row is longer.
const BAND_FLOATS: usize = 4096;
/// Pixels this far apart share so few sets of the level-1 cache that the inputs of a block evict one another.
const CROWDING_CHANNELS: usize = 512;
pub const MAX_KERNEL_FLOATS: usize = 1 << 20;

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

impl DepthwiseLast {
    pub fn pack_whole_kernel(isa: Isa, geometry: &Geometry, kernel: Src, to: Dst) {
        let from = View { data: kernel, strides: [geometry.kernel_area(), 1] };
        let to = View { data: to, strides: [1, geometry.groups] };
        rearrange(isa, [geometry.groups, geometry.kernel_area()], &from, &to, Mode::Overwrite);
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
            let bands = Parts::at_most(height, 1, BAND_FLOATS / (width * geometry.groups));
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
        let Self { ref geometry, isa, .. } = *self;
        if !self.is_packed {
            Self::pack_whole_kernel(isa, geometry, tensors.kernel, shared);
        }
        let kernel = if self.is_packed { tensors.kernel } else { shared.src() };
        let channels = Channels { groups: 0..geometry.groups, members: 0..1 };
        crew.run(self.tasks(), &|worker, task| {
            let [image, band] = unravel(task, [geometry.images(), self.bands.count]);
            let rows = self.bands.get(band);
            let (source, place) = if self.is_backwards {
                let size = [1, 1, rows.len(), geometry.axes[1].input];
                let inputs = Cuboid { start: [image, 0, rows.start, 0], size };
                let grads = tensors.grad_output.skip(image * geometry.pixels() * geometry.groups);
                (grads, geometry.input_place(&inputs, [1; 3], &channels))
            } else {
                let outputs =
                    geometry.outputs_at(image, [rows.start, 0], [rows.len(), geometry.axes[1].outputs]);
                let input = geometry.input_planes(tensors.input, [image, 0], 0, 0..1).data;
                (input, geometry.output_place(&outputs, &channels))
            };
            let across = Across {
                channels: geometry.groups,
                pitch: geometry.groups,
                source,
                kernel,
                reversed: geometry.transposed,
                result: tensors.result.skip(place.offset),
                fetches: geometry.lens()[0] > settings().l2_floats,
            };
            let epilogue = tensors.epilogue.in_registers(0);
            worker.timed(Phase::Multiply, || {
                if self.is_backwards {
                    let whole = slide_over(geometry, 0..geometry.axes[0].outputs);
                    depthwise_across_backwards(isa, &whole, &rows, &across, &epilogue);
                } else {
                    depthwise_across(isa, &slide_over(geometry, rows), &across, &epilogue);
                }
            });
            worker.timed(Phase::Output, || place.finish(isa, &tensors.epilogue.remainder(), tensors.result));
        });
        Outcome::Done
    }
}
