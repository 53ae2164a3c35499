//! Maximum and average pooling.

use super::{Margins, Operator, range_of_bytes};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::{Tensor, channels_last, row_major};
use crate::graph::{ElementType, Graph, Node, Origin, Result, Side, Sides, Value, ensure};
use crate::layers::pooling::{Pool, PoolWindow};
use crate::layers::quantised::{BytePool, ByteWindows};

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum PoolKind {
    Max,
    Average,
}

/// Each list has an entry for each spatial axis.
#[derive(Hash)]
pub struct Pooling {
    pub kind: PoolKind,
    /// Their own padding is not used, because it may be free.
    pub windows: Vec<PoolWindow>,
    pub padding: Vec<Margins>,
}

/// Unless there is no window.
fn output_side(sides: &mut Sides, window: &PoolWindow, padding: Margins, input: Side) -> Option<Side> {
    let stride = Side::from(window.stride);
    let reach = window.taps.checked_sub(1)?.checked_mul(window.dilation)?.checked_add(1)?;
    let input_end = sides.add(padding.before, input);
    let padded = sides.add(input_end, padding.after);
    let room = sides.sub(padded, reach.into());
    let last = if window.rounds_up { sides.div_ceil(room, stride) } else { sides.div(room, stride) };
    (window.stride > 0 && sides.may_be_at_most(Side::ONE, input) && sides.may_be_at_most(Side::ZERO, last))
        .then_some(())?;
    let all = sides.add(last, Side::ONE);
    let last_start = sides.mul(last, stride);
    let starts_too_late =
        if window.rounds_up { sides.is_at_most(input_end, last_start) } else { Some(false) };
    Some(sides.choose(starts_too_late, last, all))
}

pub fn pool(graph: &mut Graph, x: Value, pooling: Pooling) -> Result<Value> {
    if pooling.kind != PoolKind::Max || range_of_bytes(graph.element(x)).is_none() {
        graph.require_floats(&[x])?;
    }
    let mut shape = graph.shape(x);
    ensure!(shape.len() <= 5, Unsupported, "it has more than three spatial axes");
    let misfit = |graph: &Graph| crate::graph::refusal!(Invalid, "its windows do not suit {}", graph.show(x));
    if shape.len() != pooling.windows.len() + 2 || pooling.windows.is_empty() {
        return Err(misfit(graph));
    }
    for ((side, window), &padding) in shape[2..].iter_mut().zip(&pooling.windows).zip(&pooling.padding) {
        *side = output_side(&mut graph.sides, window, padding, *side).ok_or_else(|| misfit(graph))?;
    }
    graph.add(pooling, &[x], graph.element(x), shape)
}

impl Pooling {
    /// Whether each result is plainly one of the inputs.
    pub fn only_picks(&self) -> bool {
        let meets_input = |(window, padding): (&PoolWindow, &Margins)| {
            let is_short = |side: Side| side.as_size().is_some_and(|len| len < window.taps);
            window.dilation == 1 && is_short(padding.before) && is_short(padding.after)
        };
        self.kind == PoolKind::Max && self.windows.iter().zip(&self.padding).all(meets_input)
    }

    fn layer(&self, planner: &Planner, input_size: &[usize]) -> Result<Pool> {
        let mut windows = self.windows.clone();
        for (window, padding) in windows.iter_mut().zip(&self.padding) {
            window.padding = [planner.size(padding.before)?, planner.size(padding.after)?];
        }
        Ok(if self.kind == PoolKind::Max {
            Pool::max(&windows, input_size)
        } else {
            Pool::average(&windows, input_size)
        }?)
    }
}

fn plan_bytes(planner: &mut Planner, node: &Node, pool: &Pool) -> Result<()> {
    let order = channels_last(planner.shape(node.value)?.len());
    let input = planner.dense(node.inputs[0], &order)?;
    let result = planner.result(node.value, &order, Tensor::has_pixels)?;
    let channels = input.shape[1];
    let layer = BytePool {
        windows: ByteWindows { images: input.shape[0], axes: pool.axes(), channels, pitch: channels },
        element: input.element,
        result_pitch: result.pixel_stride().unwrap_or(channels),
    };
    planner.step("byte pool", [&input], &[result], layer.need(planner.context), move |frame| {
        layer.run(frame.context, frame.workspace, frame.input(0), frame.output(0))
    });
    Ok(())
}

impl Operator for Pooling {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let x = node.inputs[0];
        let given = planner.tensor(x)?;
        let pool = self.layer(planner, &given.shape[2..])?;
        // Sums of huge settings may have wrapped.
        ensure!(
            pool.output_size() == planner.shape(node.value)?[2..],
            Invalid,
            "a pooling's settings are too large"
        );
        if given.element != ElementType::F32 {
            return plan_bytes(planner, node, &pool);
        }
        let [batch, channels] = [given.shape[0], given.shape[1]];
        if let Some(planar) = pool.planar(batch * channels).filter(|_| !given.is_channels_last()) {
            let input = planner.row_major(x)?;
            let result = planner.dense_result(node.value, &row_major(given.rank()))?;
            planner.step("pool", [&input], &[result], planar.need(planner.context), move |frame| {
                planar.run(frame.context, frame.input(0), frame.output(0), frame.workspace)
            });
            return Ok(());
        }
        let input = planner.suited(x, &channels_last(given.rank()), Tensor::has_pixels)?;
        let result = planner.result(node.value, &channels_last(given.rank()), Tensor::has_pixels)?;
        let [from, to] = [input, result].map(|tensor| tensor.pixel_stride().unwrap_or(channels));
        planner.step(
            "pool channels-last",
            [&input],
            &[result],
            planner.threads_for(input.volume() as f64),
            move |frame| {
                pool.run_on_pixels(
                    frame.context,
                    [batch, channels],
                    (frame.input(0), from),
                    (frame.output(0), to),
                );
                Ok(())
            },
        );
        Ok(())
    }

    fn origin(&self) -> Origin {
        Side::origin_of(self.padding.iter().flat_map(|padding| [&padding.before, &padding.after]))
    }
}
