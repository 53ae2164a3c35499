//! Layers whose groups are no wider than a vector, as in ResNeXt and RegNet. A task takes a panel of channels through a band of
//! rows, in either layout.

use crate::kernels::loops::View;
use crate::kernels::rearrange::{Mode, rearrange, rearrange_cycles};
use crate::kernels::thin_groups::{Line, RUN, TAPS, convolve_line};
use crate::kernels::window::within;
use crate::layers::convolution::geometry::Geometry;
use crate::layers::convolution::geometry::places::Channels;
use crate::layers::convolution::job::{Goal, Job, Tensors};
use crate::layers::convolution::methods::method::{Kind, Label, Method, Outcome};
use crate::layers::cuboid::Cuboid;
use crate::layers::split::{Parts, unravel};
use crate::runtime::{Costs, Crew, Phase, Worker};
use crate::simd::{Dst, Isa, PANEL, Src};
use std::ops::Range;

const MAX_ROW_REACH: usize = 9;
const MAX_WIDTH: usize = 512;
/// That bounds the packed kernel.
const MAX_CHANNELS: usize = 8192;
/// The inputs and the sums of a band stay in the level-2 cache.
const BAND_PIXELS: usize = 1024;

#[derive(Clone, Copy)]
pub struct ThinGroups {
    geometry: Geometry,
    isa: Isa,
    bands: Parts,
}

impl ThinGroups {
    /// The pixels of a padded row.
    fn pitch(&self) -> usize {
        self.geometry.axes[1].outputs + TAPS - 1
    }

    /// Of a padded band, along the axes of a place.
    fn strides(&self) -> [usize; 6] {
        [0, 0, self.pitch() * PANEL, PANEL, self.geometry.inputs, 1]
    }

    fn runs(&self, rows: usize) -> usize {
        (rows * self.pitch()).div_ceil(RUN)
    }

    /// Of one panel of channels.
    fn weight_floats(&self) -> usize {
        self.geometry.axes[0].taps * self.geometry.inputs * TAPS * PANEL
    }

    fn panels(&self) -> usize {
        (self.geometry.groups * self.geometry.inputs).div_ceil(PANEL)
    }

    /// Floats for the inputs and the sums.
    fn buffers(&self) -> [usize; 2] {
        let vertical = &self.geometry.axes[0];
        let outputs = self.runs(self.bands.longest()) * RUN;
        let inputs = outputs + (vertical.reach() - 1) * self.pitch() + TAPS - 1;
        [inputs, outputs].map(|pixels| pixels * PANEL)
    }

    fn grid(&self) -> [usize; 3] {
        [self.geometry.images(), self.bands.count, self.panels()]
    }

    fn channels(&self, panel: usize) -> Channels {
        let groups = PANEL / self.geometry.inputs;
        Channels {
            groups: panel * groups..self.geometry.groups.min((panel + 1) * groups),
            members: 0..self.geometry.inputs,
        }
    }

    /// The spare lanes of the last panel hold anything, and their sums go nowhere.
    fn pack(&self, kernel: Src, groups: Range<usize>, mut to: Dst) {
        let geometry = &self.geometry;
        let members = geometry.inputs;
        let [group_stride, input_stride, output_stride] = geometry.kernel_strides();
        for row in 0..geometry.axes[0].taps {
            let taps = [0, 1, 2].map(|tap| geometry.stored_tap([0, row, tap]) * geometry.tap_stride());
            for member in 0..members {
                for tap in taps {
                    let start = groups.start * group_stride + member * input_stride + tap;
                    let from =
                        kernel.skip(start).rows([(groups.len(), group_stride), (members, output_stride)], 1);
                    let panel = to.take(PANEL).rows([(groups.len(), members), (members, 1)], 1);
                    for group in 0..groups.len() {
                        (0..members).for_each(|output| {
                            panel.at([group, output]).set(0, from.at([group, output]).get(0))
                        });
                    }
                }
            }
        }
    }

    fn stage(&self, input: Src, image: usize, rows: &Range<usize>, channels: &Channels, to: Dst) {
        let [vertical, horizontal] = &self.geometry.axes;
        let top = vertical.position(rows.start, 0);
        let lines = within(top, 1, vertical.input, rows.len() + vertical.reach() - 1);
        let columns = within(horizontal.start, 1, horizontal.input, self.pitch());
        let start_of = |line: usize| (line * self.pitch() + columns.start) * PANEL;
        if lines.is_empty() || columns.is_empty() {
            return to.fill(0.0);
        }
        to.part(0, start_of(lines.start)).fill(0.0);
        for line in lines.clone() {
            let margin = start_of(line) + columns.len() * PANEL;
            let next = if line + 1 == lines.end { to.len() } else { start_of(line + 1) };
            to.part(margin, next - margin).fill(0.0);
        }
        let first =
            [top + lines.start as isize, horizontal.start + columns.start as isize].map(|at| at as usize);
        let inputs =
            Cuboid { start: [image, 0, first[0], first[1]], size: [1, 1, lines.len(), columns.len()] };
        let place = self.geometry.input_place(&inputs, [1; 3], channels);
        let data = to.skip(start_of(lines.start));
        rearrange(
            self.isa,
            place.sides,
            &place.view(input),
            &View { data, strides: self.strides() },
            Mode::Overwrite,
        );
    }

    fn task(&self, worker: &Worker, task: usize, weights: Src, tensors: &Tensors) {
        let Self { geometry, isa, .. } = self;
        let [vertical, horizontal] = &geometry.axes;
        let [image, band, panel] = unravel(task, self.grid());
        let rows = self.bands.get(band);
        let channels = self.channels(panel);
        let mut slot = worker.slot;
        let [input, sums] = self.buffers().map(|len| slot.take(len));
        worker.timed(Phase::Input, || self.stage(tensors.input, image, &rows, &channels, input));
        let line = Line {
            members: geometry.inputs,
            runs: self.runs(rows.len()),
            input: input.src(),
            kernel_rows: vertical.taps,
            row_step: if vertical.taps > 1 { vertical.dilation * self.pitch() } else { 0 },
            weights: weights.skip(panel * self.weight_floats()),
            sums,
        };
        let outputs = geometry.outputs_at(image, [rows.start, 0], [rows.len(), horizontal.outputs]);
        let place = geometry.output_place(&outputs, &channels);
        let from = View { data: sums.src(), strides: self.strides() };
        tensors.finish(
            *isa,
            panel * PANEL,
            || [place],
            |epilogue| {
                worker.timed(Phase::Multiply, || convolve_line(*isa, &line, epilogue));
                worker.timed(Phase::Output, || {
                    rearrange(*isa, place.sides, &from, &place.view(tensors.result), Mode::Overwrite)
                });
            },
        );
    }
}

impl Method for ThinGroups {
    const KIND: Kind = Kind::Direct;

    fn plan(&Job { geometry, goal, machine, .. }: &Job, _workers: usize, mut offer: impl FnMut(Self)) {
        let [vertical, horizontal] = geometry.axes;
        let members = geometry.inputs;
        let has_thin_groups = geometry.outputs == members
            && matches!(members, 4 | 8 | 16)
            && members <= machine.isa.lanes()
            && (PANEL..=MAX_CHANNELS).contains(&(geometry.groups * members));
        let slides = [horizontal.taps, horizontal.stride, horizontal.dilation, vertical.stride]
            == [TAPS, 1, 1, 1]
            && vertical.reach() <= MAX_ROW_REACH
            && horizontal.outputs <= MAX_WIDTH;
        if goal == Goal::Output
            && has_thin_groups
            && slides
            && geometry.stack.is_identity()
            && geometry.stack.input == 1
        {
            let rows = (BAND_PIXELS / (horizontal.outputs + TAPS - 1)).max(vertical.reach());
            offer(Self { geometry, isa: machine.isa, bands: Parts::at_most(vertical.outputs, 1, rows) });
        }
    }

    fn label(&self) -> Label {
        Label::new("thin-groups")
    }

    fn slot_floats(&self) -> usize {
        self.buffers().iter().sum()
    }

    fn shared_floats(&self) -> usize {
        self.panels() * self.weight_floats()
    }

    fn tasks(&self) -> usize {
        self.grid().iter().product()
    }

    fn cycles(&self, costs: &Costs) -> f64 {
        let geometry = &self.geometry;
        let [inputs, sums] = self.buffers().map(|floats| floats as f64);
        let band = Cuboid::whole([1, 1, self.bands.longest(), geometry.axes[1].outputs]);
        let place = geometry.output_place(&band, &self.channels(0));
        let moves =
            2.0 * costs.rearrange * rearrange_cycles(self.isa, place.sides, [self.strides(), place.strides]);
        let multiply_adds = sums / self.isa.lanes() as f64 * (self.weight_floats() / PANEL) as f64;
        let task = costs.stencil_tap * multiply_adds + costs.clear * inputs + costs.fetch * sums + moves;
        self.tasks() as f64 * (task + costs.across_task) + costs.scalar_copy * self.shared_floats() as f64
    }

    fn run(&self, crew: &Crew, shared: Dst, tensors: &Tensors) -> Outcome {
        crew.run(self.panels(), &|worker, panel| {
            let to = shared.skip(panel * self.weight_floats());
            worker.timed(Phase::Kernel, || self.pack(tensors.kernel, self.channels(panel).groups, to));
        });
        crew.run(self.tasks(), &|worker, task| self.task(worker, task, shared.src(), tensors));
        Outcome::Done
    }
}
