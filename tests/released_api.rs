//! A client of every public item that has been released, which must compile and behave as it did. Only add to it.

use half::{bf16, f16};
use nnpack::{
    Activation, Algorithm, Context, Conv2d, Convolution, Element, Error, FullyConnected, Kernel, Padding,
    Pass, Pooling, Pooling2d, PoolingKind, Prelu, Size, Source, ThreadPool, relu, relu_gradient, softmax,
    softmax_gradient,
};
use std::fmt::{Debug, Display};
use std::panic::{RefUnwindSafe, UnwindSafe};

fn is_plain<T: Copy + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() {}
fn is_comparable<T: Eq>() {}
fn is_shareable<T: Copy + Send + Sync>() {}
fn is_element<T: Element>() {}

const _: fn() = || {
    is_plain::<(Activation, Convolution, Kernel, Pooling, Prelu, Source, Source<i8>)>();
    is_plain::<(Algorithm, Conv2d, Error, FullyConnected, Padding, Pass, Pooling2d, PoolingKind, Size)>();
    is_comparable::<(Algorithm, Conv2d, Error, FullyConnected, Padding, Pass, Pooling2d, PoolingKind, Size)>(
    );
    is_shareable::<Context>();
    let _ = [
        is_element::<f32>,
        is_element::<f16>,
        is_element::<bf16>,
        is_element::<i32>,
        is_element::<i8>,
        is_element::<u8>,
    ];
    let _: [&dyn Display; 2] = [&Size::square(1), &Padding::default()];
    let _: &dyn std::error::Error = &Error::BatchSize;
    // These two are exhaustive.
    let (Kernel::Raw(_) | Kernel::Precomputed(_)) = Kernel::Raw(&[]);
    let (Source::Slice(_) | Source::InPlace) = Source::from(&[0f32]);
};

struct InTurn;

impl ThreadPool for InTurn {
    fn threads(&self) -> usize {
        2
    }

    fn run(&self, count: usize, job: &(dyn Fn(usize) + Sync)) {
        (0..count).for_each(job);
    }
}

const LAYER: Conv2d = Conv2d {
    batch_size: 1,
    input_channels: 1,
    output_channels: 1,
    groups: 1,
    input_size: Size { width: 3, height: 3 },
    input_padding: Padding { top: 0, right: 0, bottom: 0, left: 0 },
    kernel_size: Size::square(3),
    stride: Size::square(1),
    dilation: Size::square(1),
};

#[test]
fn convolution() -> Result<(), Error> {
    assert_eq!(LAYER, Conv2d::new(1, 1, Size::square(3), Size::square(3)));
    let context = Context::with_pool(&InTurn);
    let convolution = Convolution::new(&LAYER, Algorithm::default(), Activation::default())?;
    assert_eq!(convolution.output_size(), Size::square(1));
    let mut kernel = vec![0.0; convolution.precomputed_len(&context)?];
    convolution.precompute(&context, &[2.0; 9], &mut kernel)?;
    let mut workspace = vec![0.0; convolution.workspace_len(&context, Pass::PrecomputedOutput)?];
    let (mut one, mut nine) = ([0.0], [0.0; 9]);
    convolution.output(
        &context,
        &[1.0; 9],
        Kernel::Precomputed(&kernel),
        Some(&[1.0]),
        &mut one,
        Some(&mut workspace),
    )?;
    assert_eq!(one, [19.0]);
    convolution.input_gradient(&context, &[3.0], &[2.0; 9], &mut nine, None)?;
    assert_eq!(nine, [6.0; 9]);
    convolution.kernel_gradient(&context, &[1.0; 9], &[3.0], &mut nine, Some(&mut one), None)?;
    assert_eq!((nine, one), ([3.0; 9], [3.0]));
    Ok(())
}

#[test]
fn convolution_errors() -> Result<(), Error> {
    let context = Context::default();
    let (none, two) = (Size::square(0), Size::square(2));
    for (layer, error) in [
        (Conv2d { batch_size: 0, ..LAYER }, Error::BatchSize),
        (Conv2d { input_channels: 0, ..LAYER }, Error::InputChannels),
        (Conv2d { output_channels: 0, ..LAYER }, Error::OutputChannels),
        (Conv2d { input_size: none, ..LAYER }, Error::InputSize),
        (Conv2d { input_size: two, ..LAYER }, Error::KernelSize),
        (Conv2d { stride: none, ..LAYER }, Error::Stride),
        (Conv2d { dilation: none, ..LAYER }, Error::Argument("a dilation is zero")),
        (Conv2d { groups: 2, ..LAYER }, Error::Argument("the groups do not divide both channel counts")),
        (Conv2d { batch_size: usize::MAX, ..LAYER }, Error::TooLarge),
    ] {
        assert_eq!(
            Convolution::new(&layer, Algorithm::ImplicitGemm, Activation::Identity).err(),
            Some(error)
        );
    }
    for algorithm in [Algorithm::Direct, Algorithm::Fourier8x8, Algorithm::Fourier16x16] {
        let refused = Convolution::new(&Conv2d { stride: two, ..LAYER }, algorithm, Activation::Identity);
        assert_eq!(refused.err(), Some(Error::UnsupportedAlgorithm));
    }
    assert_eq!(
        Convolution::new(&LAYER, Algorithm::Auto, Activation::Relu(-1.0)).err(),
        Some(Error::ActivationParameters)
    );
    let fused = Convolution::new(&LAYER, Algorithm::Winograd8x8, Activation::Relu(0.0))?;
    for pass in [Pass::InputGradient, Pass::KernelGradient] {
        assert_eq!(fused.workspace_len(&context, pass), Err(Error::UnsupportedActivation));
    }
    assert!(fused.workspace_len(&context, Pass::Output)? > 0);
    let output = |input: &[f32]| {
        fused.output(&context, input, Kernel::Raw(&[0.0; 9]), None, &mut [0.0], Some(&mut []))
    };
    assert_eq!(output(&[0.0; 8]), Err(Error::Argument("a slice's length does not match the layer")));
    assert_eq!(output(&[0.0; 9]), Err(Error::InsufficientBuffer));
    assert_eq!(Error::OutOfMemory.to_string(), "scratch memory could not be allocated");
    Ok(())
}

#[test]
fn pooling() -> Result<(), Error> {
    let (context, two) = (Context::default(), Size::square(2));
    let layer = Pooling2d {
        batch_size: 1,
        channels: 1,
        input_size: Size::square(3),
        input_padding: Padding::uniform(0),
        pooling_size: two,
        stride: two,
        kind: PoolingKind::Max,
    };
    assert_eq!(Pooling::rounding_up(&layer)?.output_size(), two);
    for kind in [PoolingKind::Average, PoolingKind::AverageWithPadding] {
        let pooling = Pooling::new(&Pooling2d { kind, ..layer })?;
        let (mut output, mut gradient) = ([0.0], [0.0; 9]);
        pooling.output(&context, &[2.0; 9], &mut output)?;
        pooling.input_gradient(&context, &output, None, &mut gradient)?;
        assert_eq!(gradient[..3], [0.5, 0.5, 0.0]);
    }
    assert_eq!(Pooling::new(&Pooling2d { channels: 0, ..layer }).err(), Some(Error::Channels));
    assert_eq!(
        Pooling::new(&Pooling2d { pooling_size: Size::square(4), ..layer }).err(),
        Some(Error::PoolingSize)
    );
    assert_eq!(
        Pooling::new(&Pooling2d { stride: Size::square(0), ..layer }).err(),
        Some(Error::PoolingStride)
    );
    assert_eq!(
        Pooling::rounding_up(&Pooling2d { input_padding: Padding::uniform(2), ..layer }).err(),
        Some(Error::InputPadding)
    );
    Ok(())
}

#[test]
fn other_layers() -> Result<(), Error> {
    let context = Context::default();
    let layer = FullyConnected { batch_size: 1, input_channels: 1, output_channels: 1 };
    let mut results = [[0.0]; 11];
    let [a, b, c, d, e, f, g, h, i, j, k] = &mut results;
    layer.output(&context, &[2.0], &[3.0], a)?;
    layer.output_with_halves(&context, &[2.0], &[0x3C00], b)?;
    layer.input_gradient(&context, &[2.0], &[4.0], c)?;
    layer.kernel_gradient(&context, &[2.0], &[5.0], d, Some(e))?;
    relu(&context, &[-2.0], f, 0.5)?;
    relu_gradient(&context, &[4.0], Source::Slice(&[-1.0]), g, 0.5)?;
    softmax(&context, 1, Source::InPlace, h)?;
    softmax_gradient(&context, 1, &[1.0], &[0.5], i)?;
    let prelu = Prelu::new(&[1], &[1])?;
    prelu.output(&context, &[-2.0], &[2.0], j)?;
    prelu.gradient::<f32>(&context, &[3.0], &[-1.0], &[2.0], None, Some(k))?;
    assert_eq!(results.as_flattened(), [6.0, 2.0, 8.0, 10.0, 5.0, -1.0, 2.0, 1.0, 0.25, -4.0, -3.0]);
    Ok(())
}

#[test]
fn any_convolution_is_described_prepared_and_resized() {
    use nnpack::{Conv, ConvLayer, Function, Layout, PreparedConv};
    let context = Context::default();
    let conv = Conv::new(2, 2, &[4], &[3]).batch_size(1).groups(2).stride(&[1]).dilation(&[1]).padding(&[1]);
    let conv = conv.padding_after(&[1]).layout(Layout::ChannelsLast).kernel_layout(Layout::ChannelsFirst);
    let layer: ConvLayer = conv.plain_sums(true).function(Function::Clamp(0.0, 3.5)).build().unwrap();
    assert_eq!((layer.output_size(), layer.lens().kernel), (&[4][..], 6));
    let (input, kernel, bias, mut output) = ([1.0; 8], [1.0; 6], [0.0, 1.0], [0.0; 8]);
    layer.output(&context, &input, &kernel, Some(&bias), None, &mut output).unwrap();
    assert_eq!(output, [2.0, 3.0, 3.0, 3.5, 3.0, 3.5, 2.0, 3.0]);

    let prepared: PreparedConv = layer.prepare(&context, &kernel, Some(&bias)).unwrap();
    prepared.output(&context, &input, Some(&[-1.0; 8]), &mut output).unwrap();
    assert_eq!(output, [1.0, 2.0, 2.0, 3.0, 2.0, 3.0, 1.0, 2.0]);
    assert_eq!(prepared.resized(2, &[1]).unwrap().lens().output, prepared.layer().lens().output / 2);
    prepared.output_for(&context, (2, &[1]), &input[..4], None, &mut output[..4]).unwrap();
    assert_eq!(output[..4], [1.0, 2.0, 1.0, 2.0]);

    let (transposed, mut grad_kernel) = (conv.transposed(&[0]).build().unwrap(), [0.0; 6]);
    transposed.input_gradient(&context, &input, &kernel, &mut output).unwrap();
    transposed.kernel_gradient(&context, &input, &input, &mut grad_kernel, None).unwrap();
    assert_eq!((output[2], grad_kernel), (3.0, [3.0, 4.0, 3.0, 3.0, 4.0, 3.0]));

    for function in
        [Function::Relu(0.1), Function::Silu, Function::Hardswish, Function::Gelu, Function::Identity]
    {
        function.output(&context, &[100.0], &mut output[..1]).unwrap();
        assert_eq!(output[0], 100.0);
    }
    Function::Sigmoid.output(&context, Source::InPlace, &mut output[..1]).unwrap();
    assert_eq!(output[0], 1.0);
}

#[test]
#[cfg(feature = "onnx")]
fn a_model_is_loaded_planned_and_run() -> Result<(), nnpack::ModelError> {
    use nnpack::{
        ElementType, Input, Model, ModelError, ModelErrorKind, Output, Plan, Precision, TensorInfo,
    };
    fn is_sendable<T: Debug + Send + Sync>() {}
    is_sendable::<(Model, Plan, ModelError, TensorInfo)>();
    is_plain::<(ElementType, ModelErrorKind, Precision)>();
    is_comparable::<(ElementType, ModelError, ModelErrorKind, Precision, TensorInfo)>();
    let _: [Input; 4] = [[0f32][..].into(), [0i64][..].into(), [0i32][..].into(), [0u8][..].into()];
    let _: [Output; 3] = [(&mut [0i64][..]).into(), (&mut [0i32][..]).into(), (&mut [0u8][..]).into()];
    let _ = [ElementType::I64, ElementType::I32, ElementType::Bool];
    let _ = [ModelErrorKind::Unsupported, ModelErrorKind::OutOfMemory];

    let context = Context::with_pool(&InTurn);
    let stripes: Vec<f32> = (0..64).map(|pixel| (pixel / 2 % 2) as f32).collect();
    for precision in [Precision::default(), Precision::Full, Precision::PlainSums, Precision::Reduced] {
        let model = Model::parse(include_bytes!("../examples/shapes.onnx"), precision)?;
        let TensorInfo { name, element, shape, .. } = &model.inputs()[0];
        assert_eq!((&name[..], *element, shape[1]), ("image", ElementType::F32, Some(1)));
        assert_eq!(model.outputs()[0].shape, [None, Some(2)]);
        assert_eq!(model.plan(&context, &[]).unwrap_err().kind(), ModelErrorKind::Argument);
        let mut plan: Plan = model.clone().plan(&context, &[&[1, 1, 8, 8]])?;
        drop(model);
        assert_eq!(plan.output_shapes(), [vec![1, 2]]);
        let mut scores = [0.0; 2];
        plan.run(&context, &[stripes[..].into()], &mut [(&mut scores[..]).into()])?;
        assert!(scores[0] > 0.9);
        let steps: Vec<(String, f64)> =
            plan.profile(&context, &[stripes[..].into()], &mut [(&mut scores[..]).into()])?;
        assert!(steps.iter().any(|(name, _)| name.starts_with("convolution")));
    }
    assert_eq!(Model::parse(&[], Precision::Full).unwrap_err().kind(), ModelErrorKind::Invalid);
    let missing = Model::load("missing.onnx", Precision::Full).unwrap_err();
    assert_eq!(missing.kind(), ModelErrorKind::Unreadable);
    assert!((&missing as &dyn std::error::Error).to_string().contains("missing.onnx"));
    Ok(())
}

#[test]
#[cfg(feature = "onnx")]
fn a_runner_takes_any_shape() -> Result<(), nnpack::ModelError> {
    use nnpack::{Array, Canceller, ElementType, Input, Model, ModelErrorKind, Precision, Runner};
    fn is_sendable<T: Debug + Send>() {}
    is_sendable::<(Runner, Canceller, Array)>();

    let context = Context::with_pool(&InTurn);
    let model = Model::parse(include_bytes!("../examples/shapes.onnx"), Precision::Full)?;
    assert_eq!(model.runner_for(&["nothing"]).unwrap_err().kind(), ModelErrorKind::Argument);
    let mut runner: Runner = model.runner();
    // It concerns only a run in progress.
    runner.canceller().cancel();
    for side in [8, 20, 8] {
        let stripes: Vec<f32> = (0..side * side).map(|pixel| (pixel / 2 % 2) as f32).collect();
        let shape = [1, 1, side, side];
        let outputs: Vec<Array> = runner.run(&context, &[Input::from(&stripes[..]).with_shape(&shape)])?;
        assert_eq!((outputs[0].element(), outputs[0].shape()), (ElementType::F32, &[1, 2][..]));
        assert!(outputs[0].as_slice::<f32>().is_some_and(|scores| scores[0] > 0.9));
    }
    Ok(())
}
