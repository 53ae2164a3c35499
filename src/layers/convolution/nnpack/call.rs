//! One planned call. With `wt8x8` and a stride of 2, it computes blocks without the stride and keeps a quarter of each,
//! because a precomputed kernel must serve either stride.

use crate::error::{Error, require};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::loops::View;
use crate::kernels::rearrange::{Mode, rearrange};
use crate::layers::convolution::engine::{Engine, Operands};
use crate::layers::convolution::geometry::axis::Axis;
use crate::layers::convolution::job::{Choice, Job};
use crate::layers::convolution::schedule::{Forms, Schedule};
use crate::layers::split::unravel;
use crate::runtime::{Context, Need, Scratch};
use crate::simd::{Dst, Src};
use std::fmt;

/// The outputs of a block, before any are dropped.
const BLOCK_FLOATS: usize = 1 << 19;

pub struct Call<'a> {
    pub engine: &'a Engine,
    schedule: Schedule<'a>,
    /// The job of the first block, if the schedule is only that.
    block: Option<Job>,
}

impl Job {
    /// What a named algorithm really computes of this job first, if that is not all of it.
    pub(super) fn first_block(&self) -> Option<Job> {
        let mut geometry = self.geometry;
        if !matches!(self.choice, Choice::Tiles(_)) || geometry.each(|axis| axis.stride) == [1; 2] {
            return None;
        }
        let mut room = (BLOCK_FLOATS / geometry.outputs / 4).max(1);
        for axis in geometry.axes.iter_mut().rev() {
            let kept = axis.outputs.min(room);
            *axis = Axis { stride: 1, outputs: 2 * kept - 1, target: 2 * kept - 1, ..*axis };
            room /= kept;
        }
        geometry.batch = 1;
        Some(Job { geometry, ..*self })
    }
}

impl<'a> Call<'a> {
    pub fn new(engine: &'a Engine, schedule: Schedule<'a>) -> Self {
        Self { engine, schedule, block: None }
    }

    /// For an output. A workspace shorter than `floor` is refused.
    pub(super) fn of_job(context: &'a Context, engine: &'a Engine, job: &Job, floor: usize) -> Self {
        let block = job.first_block();
        let schedule = Schedule::new(context, block.as_ref().unwrap_or(job), Forms::Given);
        Self { engine, schedule: schedule.with_floor(if block.is_some() { 0 } else { floor }), block }
    }

    /// The workspace with which nothing is allocated.
    pub fn workspace_len(&self) -> usize {
        self.schedule.workspace_len() + self.block.map_or(0, |block| block_need(&block).workspace_len())
    }

    /// The operands are those of its pass, and have the right lengths.
    pub fn run(&self, operands: Operands, workspace: Option<&mut [f32]>) -> Result<(), Error> {
        let (block, input, kernel, bias, output) = match (self.block, operands) {
            (Some(block), Operands::Output { input, kernel, bias, output, .. }) => {
                (block, input, kernel, bias, Dst::new(output))
            }
            (_, operands) => return self.engine.run(&self.schedule, operands, workspace),
        };
        let own = block_need(&block).workspace_len();
        require(
            workspace.as_ref().is_none_or(|workspace| workspace.len() >= own + self.schedule.minimum()),
            Error::InsufficientBuffer,
        )?;
        let mut workspace = Dst::new(workspace.unwrap_or_default());
        let scratch = Scratch::within(block_need(&block), workspace.take(own.min(workspace.len())))?;
        let context = self.schedule.context();
        let whole = &self.engine.geometry;
        let [_, _, row, _, _, plane] = whole.output_strides();
        let kept = block.geometry.each(|axis| axis.outputs.div_ceil(2));
        let grid =
            [whole.batch, whole.axes[0].outputs.div_ceil(kept[0]), whole.axes[1].outputs.div_ceil(kept[1])];
        for index in 0..grid.iter().product() {
            let [image, y, x] = unravel(index, grid);
            // The last block overlaps its neighbour, so that all have one shape.
            let corner = [0, 1].map(|i| ([y, x][i] * kept[i]).min(whole.axes[i].outputs - kept[i]));
            let mut job = block;
            (0..2).for_each(|i| job.geometry.axes[i].start += 2 * corner[i] as isize);
            let operands =
                [Src::new(input).skip(image * whole.input_strides()[0]), Src::new(kernel), Src::new(&[])];
            let epilogue =
                Epilogue { bias: bias.map(Src::new), function: self.engine.function, ..Epilogue::default() };
            let tensors = self.engine.tensors(operands, scratch.shared(), epilogue);
            Schedule::new(context, &job, Forms::Given).run_within(&tensors, workspace)?;
            let [_, _, own_row, _, _, own_plane] = job.geometry.output_strides();
            let from = View { data: scratch.shared().src(), strides: [own_plane, 2 * own_row, 2] };
            let start = image * whole.output_strides()[0] + corner[0] * row + corner[1];
            let to = View { data: output.skip(start), strides: [plane, row, 1] };
            rearrange(
                context.isa,
                [whole.groups * whole.outputs, kept[0], kept[1]],
                &from,
                &to,
                Mode::Overwrite,
            );
        }
        Ok(())
    }
}

fn block_need(block: &Job) -> Need {
    Need::default().sharing::<f32>(block.geometry.lens()[2])
}

/// The methods, for the log.
impl fmt::Display for Call<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.schedule.fmt(formatter)
    }
}
