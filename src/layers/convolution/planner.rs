//! Chooses an algorithm by comparing estimates, which depend only on the shape and the CPU.

use super::depthwise::DepthwisePlan;
use super::depthwise_across::DepthwiseAcross;
use super::gemm_gradient::GemmGradient;
use super::gemm_output::GemmOutput;
use super::geometry::Geometry;
use super::indirect::IndirectPlan;
use super::job::{Plan, Tensors};
use super::stencil::StencilPlan;
use super::tiles::{KernelSupply, Scheme, TileGradient, TileOutput};
use crate::kernels::transform::Basis;
use crate::runtime::{Context, Need, Scratch, Subnormals};
use crate::simd::Isa;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Output,
    KernelGradient,
    /// All phases of a stride at once, from the geometry of the output. Only `DepthwiseAcross` can.
    InputGradient,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Gemm,
    Indirect,
    Stencil,
    Depthwise,
    DepthwiseAcross,
    /// A kernel gradient has no kernel to supply, and is listed as `JustInTime`.
    Tiles(Scheme, KernelSupply),
}

impl fmt::Display for Method {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Method::Gemm => formatter.write_str("gemm"),
            Method::Indirect => formatter.write_str("indirect"),
            Method::Depthwise => formatter.write_str("depthwise"),
            Method::DepthwiseAcross => formatter.write_str("depthwise-across"),
            Method::Stencil => formatter.write_str("stencil"),
            Method::Tiles(Scheme { basis, .. }, supply) => {
                let (name, number) = match basis {
                    Basis::Winograd(points) => ("winograd", points),
                    Basis::Fourier(points) => ("fourier", points),
                    Basis::Halving(outputs) | Basis::HalvingTaps(outputs) => {
                        ("winograd-strided", outputs + 1)
                    }
                };
                let supply = match supply {
                    KernelSupply::JustInTime => "",
                    KernelSupply::UpFront => "-up-front",
                    KernelSupply::Precomputed(_) => "-precomputed",
                };
                write!(formatter, "{name}{number}{supply}")
            }
        }
    }
}

/// What the planner may choose from.
#[derive(Clone, Copy, Debug)]
pub enum Choice {
    Any,
    /// Any method that adds up just the products of each window.
    PlainSums,
    Gemm,
    Tiles(Scheme),
    /// As `Any`, but this method wherever it is a candidate.
    #[cfg(any(test, feature = "internals"))]
    Prefer(Method),
}

/// One correlation or kernel gradient, and the method for it.
#[derive(Clone, Copy)]
pub struct Job {
    geometry: Geometry,
    target: Target,
    isa: Isa,
    pub method: Method,
    pub cycles: f64,
    /// Some methods spread a NaN. If that must not show, the job is then done again by GEMM.
    contains_nan: bool,
}

/// Below this, weighing the tile algorithms would cost more than they could save.
const MULTIPLY_ADDS_WORTH_TILES: f64 = 400_000.0;

impl Job {
    pub fn new(geometry: &Geometry, target: Target, isa: Isa, method: Method) -> Self {
        let mut job =
            Self { geometry: *geometry, target, isa, method, cycles: f64::INFINITY, contains_nan: false };
        job.consider(method);
        job
    }

    fn consider(&mut self, method: Method) {
        let cycles = self.with_plan(method, 1, |plan| plan.cycles());
        if cycles < self.cycles {
            (self.method, self.cycles) = (method, cycles);
        }
    }

    pub fn choose(geometry: &Geometry, target: Target, isa: Isa, choice: Choice) -> Self {
        let mut job = Self {
            geometry: *geometry,
            target,
            isa,
            method: Method::Gemm,
            cycles: f64::INFINITY,
            contains_nan: true,
        };
        match choice {
            Choice::Gemm => job.consider(Method::Gemm),
            Choice::Tiles(scheme) => {
                job.contains_nan = false;
                tile_methods(geometry, target, scheme).for_each(|method| job.consider(method));
            }
            Choice::PlainSums => direct_methods(geometry, target).for_each(|method| job.consider(method)),
            Choice::Any if geometry.multiply_adds() < MULTIPLY_ADDS_WORTH_TILES => {
                direct_methods(geometry, target).for_each(|method| job.consider(method));
            }
            Choice::Any => candidates(geometry, target).for_each(|method| job.consider(method)),
            #[cfg(any(test, feature = "internals"))]
            Choice::Prefer(method) if candidates(geometry, target).any(|other| other == method) => {
                job.consider(method)
            }
            #[cfg(any(test, feature = "internals"))]
            Choice::Prefer(_) => return Job::choose(geometry, target, isa, Choice::Any),
        }
        job
    }

    /// The job that writes a strided layer's whole input gradient, if there is one and it may be chosen.
    pub fn whole_input_gradient(geometry: &Geometry, isa: Isa, choice: Choice) -> Option<Self> {
        let allowed = match choice {
            Choice::Any | Choice::PlainSums => true,
            #[cfg(any(test, feature = "internals"))]
            Choice::Prefer(method) => method == Method::DepthwiseAcross,
            _ => false,
        };
        (allowed && geometry.axes[0].stride > 1 && DepthwiseAcross::serves(geometry))
            .then(|| Job::new(geometry, Target::InputGradient, isa, Method::DepthwiseAcross))
    }

    fn with_plan<R>(&self, method: Method, workers: usize, use_plan: impl FnOnce(&dyn Plan) -> R) -> R {
        let (geometry, isa) = (&self.geometry, self.isa);
        match (method, self.target) {
            (Method::DepthwiseAcross, target) | (_, target @ Target::InputGradient) => {
                use_plan(&DepthwiseAcross::new(geometry, isa, workers, target == Target::InputGradient))
            }
            (Method::Gemm, Target::Output) => use_plan(&GemmOutput::new(geometry, isa, workers)),
            (Method::Gemm, Target::KernelGradient) => use_plan(&GemmGradient::new(geometry, isa, workers)),
            (Method::Indirect, _) => use_plan(&IndirectPlan::new(geometry, isa, workers)),
            (Method::Depthwise, target) => {
                use_plan(&DepthwisePlan::new(geometry, isa, workers, target == Target::KernelGradient))
            }
            (Method::Stencil, target) => {
                use_plan(&StencilPlan::new(geometry, isa, workers, target == Target::KernelGradient))
            }
            (Method::Tiles(scheme, supply), Target::Output) => {
                use_plan(&TileOutput::new(geometry, scheme, supply, isa, workers))
            }
            (Method::Tiles(scheme, _), Target::KernelGradient) => {
                use_plan(&TileGradient::new(geometry, scheme, isa, workers))
            }
        }
    }

    /// The method, and then the one to fall back on if it reports a spread NaN.
    fn methods(&self) -> impl Iterator<Item = Method> {
        let spreads = matches!(
            (self.method, self.target),
            (Method::Tiles(..), _) | (Method::Depthwise, Target::KernelGradient)
        );
        let falls_back = self.contains_nan && spreads;
        std::iter::once(self.method).chain(falls_back.then_some(Method::Gemm))
    }

    pub fn need(&self, context: &Context) -> Need {
        let workers = context.workers_for(self.cycles);
        let mut needs = self.methods().map(|method| self.with_plan(method, workers, |plan| plan.need()));
        let first = needs.next().unwrap_or_default();
        needs.fold(first, |need, fallback| need.max(Need { workers: 0, ..fallback }))
    }

    /// The tasks of the main stage, and the workers that share them.
    #[cfg(any(test, feature = "internals"))]
    pub fn tasks(&self, context: &Context) -> (usize, usize) {
        self.with_plan(self.method, context.workers_for(self.cycles), |plan| {
            (plan.tasks(), plan.need().workers)
        })
    }

    /// `scratch` has at least [`Self::need`].
    pub fn run(&self, context: &Context, scratch: &Scratch, tensors: &Tensors) {
        let workers = context.workers_for(self.cycles);
        let crew = context.crew(workers, Subnormals::Flush).with_scratch(scratch);
        for method in self.methods() {
            if self.with_plan(method, workers, |plan| plan.run(&crew, scratch.shared(), tensors)) {
                break;
            }
        }
    }
}

/// Everything that `auto` could run with a raw kernel.
pub fn candidates(geometry: &Geometry, target: Target) -> impl Iterator<Item = Method> {
    let tiles = Scheme::candidates(geometry).flat_map(move |scheme| tile_methods(geometry, target, scheme));
    direct_methods(geometry, target).chain(tiles)
}

fn direct_methods(geometry: &Geometry, target: Target) -> impl Iterator<Item = Method> {
    let direct = [
        (Method::Gemm, true),
        (Method::Indirect, target == Target::Output && IndirectPlan::serves(geometry)),
        (Method::Stencil, StencilPlan::serves(geometry)),
        (Method::Depthwise, DepthwisePlan::serves(geometry)),
        (Method::DepthwiseAcross, target == Target::Output && DepthwiseAcross::serves(geometry)),
    ];
    direct.into_iter().filter_map(|(method, serves)| serves.then_some(method))
}

fn tile_methods(geometry: &Geometry, target: Target, scheme: Scheme) -> impl Iterator<Item = Method> {
    let up_front = std::iter::once(KernelSupply::UpFront)
        .filter(move |_| target == Target::Output && scheme.fits_workspace(geometry));
    std::iter::once(KernelSupply::JustInTime).chain(up_front).map(move |supply| Method::Tiles(scheme, supply))
}
