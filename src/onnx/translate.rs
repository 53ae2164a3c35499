//! Says a file's nodes to a graph, for inputs of given shapes.

use super::file::{File, Node};
use super::proto::Attribute;
use super::weights::{Stored, type_name};
use crate::graph::{Graph, Precision, Result, Value, ensure, refusal};

/// The numbers of the kinds of attribute.
const FLOAT: i32 = 1;
const INTEGER: i32 = 2;
const TEXT: i32 = 3;
const FLOATS: i32 = 6;
const INTEGERS: i32 = 7;

/// One node on its way into the graph.
pub struct Call<'a> {
    pub graph: &'a mut Graph,
    pub node: &'a Node,
    pub version: i64,
    pub inputs: Vec<Option<Value>>,
    /// Those after the first.
    pub more_outputs: Vec<Value>,
    /// What its tensor attribute is known by.
    key: u64,
}

impl Stored {
    fn add_to(&self, graph: &mut Graph, key: u64) -> Result<Value> {
        graph.constant(self.element, &self.shape, self.words.clone(), key)
    }
}

impl File {
    /// The shapes suit the inputs. Also gives the outputs.
    pub fn translate(&self, shapes: &[&[usize]], precision: Precision) -> Result<(Graph, Vec<Value>)> {
        let mut graph = Graph::new(precision);
        let (mut values, mut originals) = (vec![None; self.slots], vec![None; self.slots]);
        for (slot, stored) in &self.initialisers {
            (values[*slot], originals[*slot]) =
                (Some(stored.add_to(&mut graph, *slot as u64)?), stored.original);
        }
        for ((slot, info), shape) in self.inputs.iter().zip(shapes) {
            values[*slot] = Some(graph.input(info.element, shape, None, false)?);
        }
        let value_of = |values: &[Option<Value>], slot: usize| {
            values[slot]
                .ok_or_else(|| refusal!(Unsupported, "it uses an optional output that is not supported"))
        };
        let only_cast = |original: Option<i32>| {
            original.map_or(Ok(()), |kind| {
                Err(refusal!(
                    Unsupported,
                    "{} is only supported behind a cast to float32",
                    type_name(kind.into())
                ))
            })
        };
        for (index, node) in self.nodes.iter().enumerate() {
            let mut translate = || {
                let inputs = node
                    .inputs
                    .iter()
                    .map(|slot| slot.map(|slot| value_of(&values, slot)).transpose())
                    .collect::<Result<_>>()?;
                let key = (self.slots + index) as u64;
                let mut call = Call {
                    graph: &mut graph,
                    node,
                    version: self.version,
                    inputs,
                    more_outputs: Vec::new(),
                    key,
                };
                let original = node.inputs.iter().flatten().find_map(|&slot| originals[slot]);
                if !call.is_cast_to_float() {
                    only_cast(original)?;
                }
                let first = (node.definition.translate)(&mut call)?;
                for (slot, value) in node.outputs.iter().zip([first].into_iter().chain(call.more_outputs)) {
                    if let Some(slot) = *slot {
                        (values[slot], originals[slot]) =
                            (Some(value), node.tensor.as_ref().and_then(|tensor| tensor.original));
                    }
                }
                Ok(())
            };
            translate().map_err(|error: crate::ModelError| error.within(&node.label))?;
        }
        let output = |(slot, info): &(usize, super::proto::ValueInfo)| {
            only_cast(originals[*slot]).and(value_of(&values, *slot)).map_err(|error| {
                error.within(format_args!("the output \"{}\"", super::proto::text(&info.name)))
            })
        };
        let outputs = self.outputs.iter().map(output).collect::<Result<Vec<_>>>()?;
        outputs.iter().for_each(|&value| graph.output(value, None));
        Ok((graph, outputs))
    }
}

impl<'a> Call<'a> {
    fn is_cast_to_float(&self) -> bool {
        self.node.definition.name == "Cast"
            && self.integer("to", 0).and_then(super::weights::element_type) == Ok(crate::ElementType::F32)
    }

    pub fn optional(&self, index: usize) -> Option<Value> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> Result<Value> {
        self.optional(index).ok_or_else(|| refusal!(Invalid, "its input {index} is missing"))
    }

    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// The first input, and its shape.
    pub fn first(&self) -> Result<(Value, Vec<usize>)> {
        self.input(0).map(|x| (x, self.graph.shape(x).to_vec()))
    }

    pub fn tensor(&mut self) -> Result<Option<Value>> {
        self.node.tensor.as_ref().map(|stored| stored.add_to(self.graph, self.key)).transpose()
    }

    fn attribute(&self, name: &str, kind: i32) -> Result<Option<&'a Attribute>> {
        let found = self.node.attributes.iter().find(|attribute| attribute.name == name);
        ensure!(
            found.is_none_or(|attribute| attribute.kind == kind),
            Invalid,
            "the attribute \"{name}\" has the wrong type"
        );
        Ok(found)
    }

    pub fn has(&self, name: &str) -> bool {
        self.node.attributes.iter().any(|attribute| attribute.name == name)
    }

    pub fn require(&self, name: &str) -> Result<()> {
        ensure!(self.has(name), Invalid, "the attribute \"{name}\" is missing");
        Ok(())
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f32> {
        Ok(self.attribute(name, FLOAT)?.map_or(default, |attribute| attribute.float))
    }

    pub fn integer(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.attribute(name, INTEGER)?.map_or(default, |attribute| attribute.integer))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.integer(name, 0)? != 0)
    }

    pub fn floats(&self, name: &str) -> Result<Option<&'a [f32]>> {
        Ok(self.attribute(name, FLOATS)?.map(|attribute| &attribute.floats[..]))
    }

    pub fn integers(&self, name: &str) -> Result<Option<&'a [i64]>> {
        Ok(self.attribute(name, INTEGERS)?.map(|attribute| &attribute.integers[..]))
    }

    /// The meaning of a text attribute. The first is the default.
    pub fn choice<T: Copy>(&self, name: &str, meanings: &[(&str, T)]) -> Result<T> {
        let Some(attribute) = self.attribute(name, TEXT)? else { return Ok(meanings[0].1) };
        let found =
            meanings.iter().find(|(text, _)| text.as_bytes() == attribute.text).map(|&(_, meaning)| meaning);
        found.ok_or_else(|| {
            refusal!(Unsupported, "{name}=\"{}\" is not supported", String::from_utf8_lossy(&attribute.text))
        })
    }

    /// Refuses an integer attribute that does not have its default.
    pub fn require_default(&self, name: &str, default: i64) -> Result<()> {
        let given = self.integer(name, default)?;
        ensure!(given == default, Unsupported, "{name}={given} is not supported");
        Ok(())
    }

    /// A list that is an attribute in the older operator sets, and an input in the newer ones.
    pub fn setting(&mut self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        match (self.integers(name)?, self.optional(index)) {
            (Some(_), Some(_)) => Err(refusal!(Invalid, "it has \"{name}\" as an attribute and as an input")),
            (_, Some(value)) => self.graph.known_integers(value).map(Some),
            (list, None) => Ok(list.map(<[i64]>::to_vec)),
        }
    }

    pub fn needed_setting(&mut self, name: &str, index: usize) -> Result<Vec<i64>> {
        self.setting(name, index)?.ok_or_else(|| refusal!(Invalid, "its \"{name}\" is missing"))
    }

    /// The attribute `axis`, among those of the first input.
    pub fn axis(&self, default: i64) -> Result<usize> {
        axis_of(self.integer("axis", default)?, self.graph.rank(self.input(0)?))
    }
}

/// A negative axis counts from the end.
pub fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let own = usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }).ok();
    own.filter(|&own| own < rank).ok_or_else(|| refusal!(Invalid, "there is no axis {axis} among {rank}"))
}

/// All of them, if none are given.
pub fn axes_of(axes: Option<&[i64]>, rank: usize) -> Result<Vec<usize>> {
    let Some(axes) = axes else { return Ok((0..rank).collect()) };
    let mut own = Vec::new();
    for &axis in axes {
        let axis = axis_of(axis, rank)?;
        ensure!(!own.contains(&axis), Invalid, "it names axis {axis} twice");
        own.push(axis);
    }
    Ok(own)
}

pub fn size_of(size: i64) -> Result<usize> {
    ensure!(size >= 0, Invalid, "a size is {size}");
    Ok(usize::try_from(size).unwrap_or(usize::MAX))
}

pub fn sizes_of(sizes: &[i64]) -> Result<Vec<usize>> {
    sizes.iter().map(|&size| size_of(size)).collect()
}
