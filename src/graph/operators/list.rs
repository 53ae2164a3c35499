//! Short tensors whose elements are [sides](crate::graph::side). Arithmetic on shapes is done on these while the graph is
//! built, so it leaves no steps behind.

use super::{Constant, Operator, constant};
use crate::graph::plan::Planner;
use crate::graph::plan::fold::fold;
use crate::graph::plan::tensor::{Tensor, row_major};
use crate::graph::{ElementType, Graph, Node, Origin, Request, Result, Side, Store, Type, Value, ensure};
use crate::runtime::{Bytes, Context};
use std::sync::Arc;

/// Longer tensors are computed by steps.
pub const MAX_LISTED: usize = 64;
/// No setting has more numbers.
const MAX_SETTING: i64 = 1 << 16;
/// What a survey may spend on settings that are not lists, in nodes and elements.
const SURVEY_BUDGET: usize = 1 << 22;

/// The [word](ElementType::word_of) of each element. Some are free, or it would be a constant.
#[derive(Hash)]
pub struct List(Vec<Side>);

/// A short value's words, and a tensor that tells where each element lies among them.
pub struct Listed {
    pub tensor: Tensor,
    pub words: Vec<Side>,
}

impl Listed {
    /// The elements of a view of its tensor, in row-major order.
    pub fn through(&self, view: &Tensor) -> Vec<Side> {
        (0..view.volume())
            .map(|number| self.words[view.offset + view.offset_of(number, view.rank())])
            .collect()
    }

    pub fn expanded(&self, shape: &[usize]) -> Vec<Side> {
        self.through(&self.tensor.expanded(shape.iter().copied().collect()))
    }
}

fn bytes_of(element: ElementType, words: impl ExactSizeIterator<Item = i64>) -> Result<Bytes> {
    let mut bytes = Bytes::zeroed(words.len() * element.size())?;
    for (bytes, word) in bytes.chunks_mut(element.size()).zip(words) {
        bytes.copy_from_slice(&word.to_le_bytes()[..element.size()]);
    }
    Ok(bytes)
}

fn words_of(element: ElementType, bytes: &[u8]) -> Vec<Side> {
    bytes.chunks(element.size()).map(|bytes| Side::Fixed(element.word_of(bytes))).collect()
}

pub fn list(graph: &mut Graph, element: ElementType, shape: &[usize], mut words: Vec<Side>) -> Result<Value> {
    words.iter_mut().for_each(|word| *word = graph.sides.resolve(*word));
    match words.iter().map(|word| word.fixed()).collect::<Option<Vec<_>>>() {
        Some(fixed) => constant(
            graph,
            Constant::known_by_contents(bytes_of(element, fixed.into_iter())?),
            element,
            shape,
        ),
        None => graph.add(List(words), &[], element, Side::of_sizes(shape)),
    }
}

impl Operator for List {
    fn plan(&self, planner: &mut Planner, node: &Node) -> Result<()> {
        let bytes = bytes_of(node.results[0].element, self.0.iter().map(|&word| planner.number(word)))?;
        planner.constant(node.value, Arc::new(bytes)).map(drop)
    }

    fn origin(&self) -> Origin {
        Origin::FreeSides
    }
}

/// It, if it is a list or a short constant.
pub fn listed(graph: &Graph, value: Value) -> Option<Listed> {
    let element = graph.element(value);
    let words = match graph.operator(value) {
        Some(List(words)) => words.iter().map(|&word| graph.sides.resolve(word)).collect(),
        None => {
            let bytes = graph.operator::<Constant>(value)?.plain_bytes()?;
            (bytes.len() <= MAX_LISTED * element.size()).then(|| words_of(element, bytes))?
        }
    };
    let shape = graph.fixed_shape(value)?;
    Some(Listed {
        tensor: Tensor::dense(0, element, shape.iter().copied().collect(), &row_major(shape.len())),
        words,
    })
}

/// The result as a list, if the operands are lists and the operator can tell it.
pub(in crate::graph) fn fold_lists(
    graph: &mut Graph,
    operator: &dyn Operator,
    inputs: &[Value],
    result: &Type,
) -> Result<Option<Value>> {
    let shape: Option<Vec<usize>> =
        result.shape.iter().map(|&side| graph.sides.resolve(side).as_size()).collect();
    let is_short =
        |shape: &Vec<usize>| crate::graph::checked_volume(shape).is_ok_and(|volume| volume <= MAX_LISTED);
    let Some(shape) = shape.filter(is_short) else { return Ok(None) };
    let Some(operands) = inputs.iter().map(|&input| listed(graph, input)).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let words = if shape.contains(&0) && !inputs.is_empty() {
        Some(Vec::new())
    } else {
        operator.list(&mut graph.sides, &operands, &shape)
    };
    words.map(|words| list(graph, result.element, &shape, words)).transpose()
}

/// The elements of a value that serves as a shape or a setting. Its own shape is pinned.
///
/// `None` if it follows from data, so that it must be computed and [read](crate::graph::run::Next::Read) first.
pub fn setting(graph: &mut Graph, value: Value) -> Result<Option<Vec<Side>>> {
    if let Some(listed) = listed(graph, value) {
        return Ok(Some(listed.words));
    }
    let volume = graph.volume(value);
    let len = graph.sides.pin(volume)?;
    ensure!((0..=MAX_SETTING).contains(&len), Invalid, "a shape or a setting has {len} numbers");
    let sizes = match graph.origin(value) {
        _ if len == 0 => return Ok(Some(Vec::new())),
        Origin::Constants if !graph.sides.is_survey() || survey_can_afford(graph, value) => Vec::new(),
        _ if graph.sides.is_survey() => return Ok(Some((0..len).map(|_| graph.sides.unknown()).collect())),
        Origin::FreeSides => graph.sides.pin_all()?,
        _ => return Ok(None),
    };
    let request = Request {
        context: &Context::default(),
        store: &Store::default(),
        sizes: &sizes,
        steady_inputs: &[],
        names_steps: false,
    };
    Ok(Some(words_of(graph.element(value), &fold(graph, value, &request)?)))
}

/// Loading must take time in proportion to the file.
fn survey_can_afford(graph: &mut Graph, value: Value) -> bool {
    const NODE_COST: usize = 64;
    if graph.sides.spent > SURVEY_BUDGET {
        return false;
    }
    for ancestor in graph.ancestors(&[value], |_| false) {
        let volume: usize = graph.fixed_shape(ancestor).iter().flatten().product();
        graph.sides.spent = graph.sides.spent.saturating_add(NODE_COST + volume);
    }
    graph.sides.spent <= SURVEY_BUDGET
}
