//! What every entry point calls: a checked layer, which turns each pass into a job and its tensors.

use super::form::Form;
use super::geometry::Geometry;
use super::job::{Choice, Goal, Job, Tensors};
use super::schedule::{Forms, Schedule};
use crate::error::{Error, require};
use crate::kernels::epilogue::Epilogue;
use crate::kernels::function::Function;
use crate::kernels::reduce::{sum_rows, sum_runs};
use crate::runtime::{Context, Machine, Subnormals};
use crate::simd::{Dst, LINE_FLOATS, Src};

#[derive(Clone, Copy, Debug)]
pub struct Engine {
    pub geometry: Geometry,
    /// The layer is a transposed one, so its input is the geometry's output, and its output the geometry's input.
    pub is_mirrored: bool,
    pub choice: Choice,
    pub function: Function,
    /// A prepared kernel may be one of 16-bit integers.
    pub may_reduce: bool,
}

/// The tensors of one pass.
pub enum Operands<'a> {
    Output {
        input: &'a [f32],
        kernel: &'a [f32],
        bias: Option<&'a [f32]>,
        residual: Option<&'a [f32]>,
        output: &'a mut [f32],
    },
    InputGradient {
        grad_output: &'a [f32],
        kernel: &'a [f32],
        grad_input: &'a mut [f32],
    },
    KernelGradient {
        input: &'a [f32],
        grad_output: &'a [f32],
        grad_kernel: &'a mut [f32],
        grad_bias: Option<&'a mut [f32]>,
    },
}

impl Engine {
    /// Floats in the layer's input, raw kernel and output.
    pub fn lens(&self) -> [usize; 3] {
        let [input, kernel, output] = self.geometry.lens();
        if self.is_mirrored { [output, kernel, input] } else { [input, kernel, output] }
    }

    pub fn output_channels(&self) -> usize {
        self.geometry.groups * if self.is_mirrored { self.geometry.inputs } else { self.geometry.outputs }
    }

    /// For the pass that writes this tensor of the layer.
    pub(super) fn job(&self, context: &Context, goal: Goal) -> Job {
        // A bias belongs to the real channels, and a named algorithm to the real window.
        let is_free = goal != Goal::Output && !matches!(self.choice, Choice::Tiles(_));
        let geometry = if is_free { self.geometry.with_spanned_axes_as_channels() } else { self.geometry };
        let goal = match goal {
            Goal::Output if self.is_mirrored => Goal::InputGradient,
            Goal::InputGradient if self.is_mirrored => Goal::Output,
            _ => goal,
        };
        Job {
            geometry,
            goal,
            form: Form::Raw,
            choice: self.choice,
            may_reduce: self.may_reduce,
            machine: Machine::new(context.isa),
            is_guarded: !matches!(self.choice, Choice::Tiles(_)),
        }
    }

    /// For a raw kernel.
    pub fn schedule<'a>(&self, context: &'a Context, goal: Goal) -> Result<Schedule<'a>, Error> {
        require(goal == Goal::Output || self.function == Function::Identity, Error::UnsupportedActivation)?;
        Ok(Schedule::new(context, &self.job(context, goal), Forms::Given))
    }

    /// From the layer's input, kernel and output gradient.
    pub(super) fn tensors<'a>(
        &self,
        [input, kernel, grad_output]: [Src<'a>; 3],
        result: Dst<'a>,
        epilogue: Epilogue<'a>,
    ) -> Tensors<'a> {
        let [input, grad_output] = if self.is_mirrored { [grad_output, input] } else { [input, grad_output] };
        Tensors { input, kernel, raw_kernel: kernel, grad_output, result, epilogue }
    }

    /// The operands are those of the schedule's pass, and have the right lengths.
    pub fn run(
        &self,
        schedule: &Schedule,
        operands: Operands,
        workspace: Option<&mut [f32]>,
    ) -> Result<(), Error> {
        let nothing = Src::new(&[]);
        let run = |operands: [Src; 3], result: &mut [f32], epilogue: Epilogue| {
            schedule.run(&self.tensors(operands, Dst::new(result), epilogue), workspace)
        };
        match operands {
            Operands::Output { input, kernel, bias, residual, output } => {
                let epilogue = Epilogue {
                    scale: None,
                    bias: bias.map(Src::new),
                    residual: residual.map(Src::new),
                    function: self.function,
                };
                run([Src::new(input), Src::new(kernel), nothing], output, epilogue)
            }
            Operands::InputGradient { grad_output, kernel, grad_input } => {
                run([nothing, Src::new(kernel), Src::new(grad_output)], grad_input, Epilogue::default())
            }
            Operands::KernelGradient { input, grad_output, grad_kernel, grad_bias } => {
                run([Src::new(input), nothing, Src::new(grad_output)], grad_kernel, Epilogue::default())?;
                if let Some(grad_bias) = grad_bias {
                    self.sum_bias_gradient(schedule.context(), Src::new(grad_output), Dst::new(grad_bias));
                }
                Ok(())
            }
        }
    }

    fn sum_bias_gradient(&self, context: &Context, grad_output: Src, grad_bias: Dst) {
        const FLOATS_PER_CYCLE: f64 = 8.0;
        let batch = self.geometry.batch;
        let all = grad_bias.len();
        let pixels = grad_output.len() / (batch * all);
        let is_planar = all == 1 || (self.geometry.is_planar() && pixels > 1);
        let workers = context.workers_for(grad_output.len() as f64 / FLOATS_PER_CYCLE);
        context.crew(workers, Subnormals::Flush).run_ranges(
            all,
            if is_planar { 1 } else { LINE_FLOATS },
            &|_, channels| {
                if !is_planar {
                    let sums = grad_bias.part(channels.start, channels.len());
                    return sum_rows(
                        context.isa,
                        grad_output.skip(channels.start),
                        batch * pixels,
                        all,
                        sums,
                    );
                }
                for channel in channels {
                    let sum = sum_runs(
                        context.isa,
                        grad_output.skip(channel * pixels),
                        batch,
                        all * pixels,
                        pixels,
                    );
                    grad_bias.set(channel, sum as f32);
                }
            },
        );
    }
}
