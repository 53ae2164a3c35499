//! The gradient with a plane in each lane, so that any window and stride is plain vector arithmetic. A task owns a
//! band of input rows, and visits every window that reaches it.

use crate::error::Error;
use crate::kernels::lanes::{Finish, Pixels, lanes_to_planes, planes_to_lanes};
use crate::kernels::pooling::{Band, Windows, pool_gradient};
use crate::kernels::window::Planes;
use crate::layers::split::{Parts, unravel};
use crate::runtime::{Context, Need, Scratch, Subnormals};
use crate::simd::{Dst, Isa, Src};
use std::ops::Range;

pub struct GradientBands {
    windows: Windows,
    planes: usize,
    lanes: usize,
    rows: Parts,
}

impl GradientBands {
    pub fn new(windows: &Windows, planes: usize, isa: Isa) -> Self {
        let [vertical, horizontal] = windows.axes;
        let limit = (1024 / horizontal.input).max(vertical.window.saturating_mul(4));
        Self { windows: *windows, planes, lanes: isa.lanes(), rows: Parts::at_most(vertical.input, 1, limit) }
    }

    /// Only a maximum has an `input`.
    pub fn run(
        &self,
        context: &Context,
        input: Option<&[f32]>,
        grad_output: &[f32],
        result: Dst,
    ) -> Result<(), Error> {
        let workers = context.workers_for(result.len() as f64);
        let scratch = Scratch::new(
            Need::slots::<f32>(self.buffers().into_iter().fold(0, usize::saturating_add), workers),
            None,
        )?;
        let groups = Parts::at_most(self.planes, self.lanes, self.lanes);
        let [vertical, horizontal] = self.windows.axes;
        context.crew(workers, Subnormals::Keep).with_scratch(&scratch).run(
            groups.count * self.rows.count,
            &|worker, task| {
                let [group, band] = unravel(task, [groups.count, self.rows.count]);
                let planes = groups.get(group);
                let rows = self.rows.get(band);
                let mut slot = worker.slot;
                let [grads, inputs, sums] = self.buffers().map(|len| slot.take(len));
                let load = |tensor: &[f32], size: [usize; 2], rows: Range<usize>, data| {
                    let from = Planes::dense(
                        Src::new(&tensor[planes.start * size[0] * size[1]..]),
                        planes.len(),
                        size,
                    );
                    let to = self.band(data, rows, size[1]);
                    planes_to_lanes(context.isa, &from, [to.rows.start as isize, 0], &to.pixels);
                    self.band(Dst::src(data), to.rows, size[1])
                };
                let outputs = self.outputs_reaching(&rows);
                let size = [vertical.input, horizontal.input];
                let grads = load(grad_output, [vertical.outputs, horizontal.outputs], outputs.clone(), grads);
                let inputs = match input.filter(|_| !outputs.is_empty()) {
                    Some(input) => load(
                        input,
                        size,
                        vertical.inputs(outputs.start).start..vertical.inputs(outputs.end - 1).end,
                        inputs,
                    ),
                    None => self.band(inputs.src(), 0..0, size[1]),
                };
                pool_gradient(
                    context.isa,
                    &self.windows,
                    &grads,
                    &inputs,
                    &self.band(sums, rows.clone(), size[1]),
                );
                let to = Planes::dense(result.skip(planes.start * size[0] * size[1]), planes.len(), size);
                lanes_to_planes(
                    context.isa,
                    &self.band(sums.src(), rows.clone(), size[1]).pixels,
                    [rows.start, 0],
                    &to,
                    &Finish::default(),
                );
            },
        );
        Ok(())
    }

    fn outputs_reaching(&self, rows: &Range<usize>) -> Range<usize> {
        let axis = self.windows.axes[0];
        let first = (rows.start + axis.before + 1).saturating_sub(axis.window).div_ceil(axis.stride);
        first.min(axis.outputs)..(rows.end + axis.before).div_ceil(axis.stride).min(axis.outputs)
    }

    fn row_floats(&self, width: usize) -> usize {
        width.next_multiple_of(self.lanes).saturating_mul(self.lanes)
    }

    fn band<Data>(&self, data: Data, rows: Range<usize>, width: usize) -> Band<Data> {
        Band {
            pixels: Pixels {
                data,
                size: [rows.len(), width],
                row: self.row_floats(width),
                column: self.lanes,
                ahead: 0,
            },
            rows,
        }
    }

    /// Floats for the output's gradient, the input and the input's gradient.
    fn buffers(&self) -> [usize; 3] {
        let [vertical, horizontal] = self.windows.axes;
        let rows = self.rows.longest();
        let outputs = ((rows + vertical.window) / vertical.stride + 1).min(vertical.outputs);
        [
            (outputs, horizontal.outputs),
            ((rows + 2 * vertical.window).min(vertical.input), horizontal.input),
            (rows, horizontal.input),
        ]
        .map(|(rows, width)| self.row_floats(width).saturating_mul(rows))
    }
}
