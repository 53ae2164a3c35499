//! A detector's boxes.

use super::{Best, Operator, Real, apply, best, cast, filled, reshape};
use crate::graph::plan::Planner;
use crate::graph::plan::tensor::{channels_last, row_major};
use crate::graph::{ElementType, Graph, Node, Result, Side, Type, Value, ensure, refusal};
use crate::layers::boxes::{CORNERS, Candidates, RegionPooling, SELECTION_LEN, Suppression};
use crate::layers::elementwise::Operation::Greater;
use crate::runtime::{Need, Subnormals};
use std::sync::Arc;

/// Which boxes are kept. The thresholds are single floats.
pub struct Thresholds {
    pub most_in_a_class: Side,
    pub most_overlap: Value,
    pub least_score: Option<Value>,
}

#[derive(Hash)]
struct Suppress {
    most_in_a_class: Side,
}

/// Of `[image][box][corner]` and `[image][class][box]`. Gives room for all selections, and the number that it holds.
pub fn suppress(
    graph: &mut Graph,
    corners: Value,
    scores: Value,
    thresholds: Thresholds,
) -> Result<[Value; 2]> {
    graph.require_floats(&[corners, scores, thresholds.most_overlap])?;
    let misfit =
        refusal!(Invalid, "the boxes {} do not suit the scores {}", graph.show(corners), graph.show(scores));
    let [images, classes, boxes] = graph.shape(scores).try_into().map_err(|_| misfit.clone())?;
    let given = graph.shape(corners);
    graph.sides.may_match(&given, &[images, boxes, CORNERS.into()]).then_some(()).ok_or(misfit)?;
    let [sorted, order] = best(graph, Best { axis: 2, wants_largest: true }, scores, boxes)?;
    let are_good = match thresholds.least_score {
        Some(least) => {
            reshape(graph, least, &[]).and_then(|least| apply(graph, Greater, &[sorted, least]))?
        }
        None => filled(graph, ElementType::Bool, &graph.shape(sorted), 1)?,
    };
    let most_in_a_class = graph.sides.max(thresholds.most_in_a_class, Side::ZERO);
    let most_in_a_class = graph.sides.min(most_in_a_class, boxes);
    let room = graph.sides.product(&[images, classes, most_in_a_class]);
    let results =
        [vec![room, SELECTION_LEN.into()], Vec::new()].map(|shape| Type { element: ElementType::I64, shape });
    let inputs = vec![corners, order, are_good, reshape(graph, thresholds.most_overlap, &[])?];
    let selections = graph.add_node(Arc::new(Suppress { most_in_a_class }), inputs, results.into())?;
    Ok([selections, selections + 1])
}

impl Operator for Suppress {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let operands =
            node.inputs.iter().map(|&input| planner.row_major(input)).collect::<Result<Vec<_>>>()?;
        let results =
            [planner.dense_result(node.value, &row_major(2))?, planner.dense_result(node.value + 1, &[])?];
        let shape = operands[1].shape;
        let layer = Suppression {
            classes: shape[1],
            boxes: shape[2].max(1),
            most_in_a_class: planner.size(self.most_in_a_class)?,
        };
        planner.step("suppress", &operands, &results, Need::default(), move |frame| {
            let candidates = Candidates {
                corners: frame.input(0),
                order: frame.input(1),
                are_good: frame.input(2),
                most_overlap: frame.input(3).get(0),
            };
            let [selections, count] = [0, 1].map(|index| frame.output(index));
            selections.fill(0);
            frame
                .context
                .crew(1, Subnormals::Keep)
                .run(1, &|_, _| count.set(0, layer.run(&candidates, selections) as i64));
            Ok(())
        });
        Ok(())
    }
}

/// See [`RegionPooling`].
#[derive(Clone, Copy, Hash)]
pub struct PoolRegions {
    pub bins: [usize; 2],
    pub samples: usize,
    pub scale: Real,
    pub is_half_pixel: bool,
    pub takes_largest: bool,
}

/// `owners` has the number of each region's image.
pub fn pool_regions(
    graph: &mut Graph,
    pooling: PoolRegions,
    images: Value,
    regions: Value,
    owners: Value,
) -> Result<Value> {
    graph.require_floats(&[images, regions])?;
    let [image, region, owner] = [images, regions, owners].map(|value| graph.shape(value));
    let fits =
        image.len() == 4 && owner.len() == 1 && graph.sides.may_match(&region, &[owner[0], CORNERS.into()]);
    let has_pixels = fits && !image[2..].iter().any(|&side| graph.sides.is_zero(side));
    ensure!(has_pixels, Invalid, "the regions {} do not suit {}", graph.show(regions), graph.show(images));
    let inputs = [images, regions, cast(graph, owners, ElementType::I64)?];
    graph.add(
        pooling,
        &inputs,
        ElementType::F32,
        vec![owner[0], image[1], pooling.bins[0].into(), pooling.bins[1].into()],
    )
}

impl Operator for PoolRegions {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let images = planner.dense(node.inputs[0], &channels_last(4))?;
        let reads = [images, planner.row_major(node.inputs[1])?, planner.row_major(node.inputs[2])?];
        let result = planner.dense_result(node.value, &channels_last(4))?;
        let Self { bins, samples, scale: Real(scale), is_half_pixel, takes_largest } = *self;
        let size = [images.shape[2], images.shape[3]];
        let layer = RegionPooling {
            images: images.shape[0],
            channels: images.shape[1],
            size,
            bins,
            samples,
            scale,
            is_half_pixel,
            takes_largest,
        };
        planner.step(
            "regions",
            &reads,
            &[result],
            planner.threads_for(4.0 * result.volume() as f64),
            move |frame| {
                layer.run(frame.context, frame.input(0), frame.input(1), frame.input(2), frame.output(0))
            },
        );
        Ok(())
    }
}
