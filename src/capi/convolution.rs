//! The convolution functions.

use super::convolution_call::{Call, Layer};
use super::operands::{Pointers, Workspace};
use super::status::nnp_status;
use super::types::{ActivationValue, AlgorithmValue, PoolHandle, StrategyValue, nnp_profile};
use crate::{Conv2d, Padding, Size};
use std::ffi::c_void;
use std::ptr::{null, null_mut};

/// Cross-correlates a batch of zero-padded images with a kernel, adds the bias and applies the activation.
/// An output side is `padded input - kernel + 1`. Each padding must be smaller than the kernel.
///
/// With both workspace pointers NULL, the call finds its own scratch memory. With only the size given, it
/// stores the bytes that it needs there and touches no tensor. With both given, it works in that buffer.
///
/// # Safety
/// Images are `[batch_size][channel][y][x]`, `kernel` is `[output_channels][input_channels][y][x]`, and
/// `bias` is `[output_channels]` or NULL for zeros. `profile` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_convolution_output(
    algorithm: AlgorithmValue,
    batch_size: usize,
    input_channels: usize,
    output_channels: usize,
    input_size: Size,
    input_padding: Padding,
    kernel_size: Size,
    input: *const f32,
    kernel: *const f32,
    bias: *const f32,
    output: *mut f32,
    workspace_buffer: *mut c_void,
    workspace_size: *mut usize,
    activation: ActivationValue,
    activation_parameters: *const c_void,
    threadpool: PoolHandle,
    profile: *mut nnp_profile,
) -> nnp_status {
    let call = Call {
        layer: Layer::Classic(
            algorithm,
            Conv2d {
                batch_size,
                input_padding,
                ..Conv2d::new(input_channels, output_channels, input_size, kernel_size)
            },
        ),
        strategy: StrategyValue::COMPUTE,
        operands: Pointers::Output { input, kernel, bias, residual: null(), output },
        workspace: Workspace { buffer: workspace_buffer, size: workspace_size },
        activation: Some((activation, activation_parameters)),
    };
    // SAFETY: the caller's promise is the same.
    unsafe { call.run("nnp_convolution_output", threadpool, profile) }
}

/// Computes the gradient of `nnp_convolution_output`'s input. The activation must be the identity.
///
/// # Safety
/// Each gradient has the shape of its tensor. The workspace and `profile` are as for the output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_convolution_input_gradient(
    algorithm: AlgorithmValue,
    batch_size: usize,
    input_channels: usize,
    output_channels: usize,
    input_size: Size,
    input_padding: Padding,
    kernel_size: Size,
    grad_output: *const f32,
    kernel: *const f32,
    grad_input: *mut f32,
    workspace_buffer: *mut c_void,
    workspace_size: *mut usize,
    activation: ActivationValue,
    activation_parameters: *const c_void,
    threadpool: PoolHandle,
    profile: *mut nnp_profile,
) -> nnp_status {
    let call = Call {
        layer: Layer::Classic(
            algorithm,
            Conv2d {
                batch_size,
                input_padding,
                ..Conv2d::new(input_channels, output_channels, input_size, kernel_size)
            },
        ),
        strategy: StrategyValue::COMPUTE,
        operands: Pointers::InputGradient { grad_output, kernel, grad_input },
        workspace: Workspace { buffer: workspace_buffer, size: workspace_size },
        activation: Some((activation, activation_parameters)),
    };
    // SAFETY: the caller's promise is the same.
    unsafe { call.run("nnp_convolution_input_gradient", threadpool, profile) }
}

/// Computes the gradient of `nnp_convolution_output`'s kernel, summed over the batch. The activation must
/// be the identity.
///
/// # Safety
/// Each gradient has the shape of its tensor. The workspace and `profile` are as for the output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_convolution_kernel_gradient(
    algorithm: AlgorithmValue,
    batch_size: usize,
    input_channels: usize,
    output_channels: usize,
    input_size: Size,
    input_padding: Padding,
    kernel_size: Size,
    input: *const f32,
    grad_output: *const f32,
    grad_kernel: *mut f32,
    workspace_buffer: *mut c_void,
    workspace_size: *mut usize,
    activation: ActivationValue,
    activation_parameters: *const c_void,
    threadpool: PoolHandle,
    profile: *mut nnp_profile,
) -> nnp_status {
    let call = Call {
        layer: Layer::Classic(
            algorithm,
            Conv2d {
                batch_size,
                input_padding,
                ..Conv2d::new(input_channels, output_channels, input_size, kernel_size)
            },
        ),
        strategy: StrategyValue::COMPUTE,
        operands: Pointers::KernelGradient { input, grad_output, grad_kernel, grad_bias: null_mut() },
        workspace: Workspace { buffer: workspace_buffer, size: workspace_size },
        activation: Some((activation, activation_parameters)),
    };
    // SAFETY: the caller's promise is the same.
    unsafe { call.run("nnp_convolution_kernel_gradient", threadpool, profile) }
}

/// As `nnp_convolution_output` for one image, with a stride and a choice of when to transform the kernel.
/// An output side is `(padded input - kernel) / output_subsampling + 1`, rounded down.
///
/// # Safety
/// The tensors, the workspace and `profile` are as for `nnp_convolution_output`, except as
/// `transform_strategy` says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_convolution_inference(
    algorithm: AlgorithmValue,
    transform_strategy: StrategyValue,
    input_channels: usize,
    output_channels: usize,
    input_size: Size,
    input_padding: Padding,
    kernel_size: Size,
    output_subsampling: Size,
    input: *const f32,
    kernel: *const f32,
    bias: *const f32,
    output: *mut f32,
    workspace_buffer: *mut c_void,
    workspace_size: *mut usize,
    activation: ActivationValue,
    activation_parameters: *const c_void,
    threadpool: PoolHandle,
    profile: *mut nnp_profile,
) -> nnp_status {
    let call = Call {
        layer: Layer::Classic(
            algorithm,
            Conv2d {
                input_padding,
                stride: output_subsampling,
                ..Conv2d::new(input_channels, output_channels, input_size, kernel_size)
            },
        ),
        strategy: transform_strategy,
        operands: Pointers::Output { input, kernel, bias, residual: null(), output },
        workspace: Workspace { buffer: workspace_buffer, size: workspace_size },
        activation: Some((activation, activation_parameters)),
    };
    // SAFETY: the caller's promise is the same.
    unsafe { call.run("nnp_convolution_inference", threadpool, profile) }
}

/// Computes a convolution with any batch, groups, padding, stride and dilation, by the `auto` algorithm.
/// An extension.
///
/// # Safety
/// The tensors are as `layer` describes. The rest is as for `nnp_convolution_inference`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_conv2d_output(
    layer: *const Conv2d,
    transform_strategy: StrategyValue,
    input: *const f32,
    kernel: *const f32,
    bias: *const f32,
    output: *mut f32,
    workspace_buffer: *mut c_void,
    workspace_size: *mut usize,
    activation: ActivationValue,
    activation_parameters: *const c_void,
    threadpool: PoolHandle,
) -> nnp_status {
    let call = Call {
        layer: Layer::General(layer),
        strategy: transform_strategy,
        operands: Pointers::Output { input, kernel, bias, residual: null(), output },
        workspace: Workspace { buffer: workspace_buffer, size: workspace_size },
        activation: Some((activation, activation_parameters)),
    };
    // SAFETY: the caller's promise is the same.
    unsafe { call.run("nnp_conv2d_output", threadpool, null_mut()) }
}

/// Computes the gradient of `nnp_conv2d_output`'s input. An extension.
///
/// # Safety
/// Each gradient has the shape of its tensor. The workspace is as for `nnp_convolution_output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_conv2d_input_gradient(
    layer: *const Conv2d,
    grad_output: *const f32,
    kernel: *const f32,
    grad_input: *mut f32,
    workspace_buffer: *mut c_void,
    workspace_size: *mut usize,
    threadpool: PoolHandle,
) -> nnp_status {
    let call = Call {
        layer: Layer::General(layer),
        strategy: StrategyValue::COMPUTE,
        operands: Pointers::InputGradient { grad_output, kernel, grad_input },
        workspace: Workspace { buffer: workspace_buffer, size: workspace_size },
        activation: None,
    };
    // SAFETY: the caller's promise is the same.
    unsafe { call.run("nnp_conv2d_input_gradient", threadpool, null_mut()) }
}

/// Computes the gradients of `nnp_conv2d_output`'s kernel and bias, summed over the batch. An extension.
///
/// # Safety
/// Each gradient has the shape of its tensor, and `grad_bias` may be NULL to skip it. The workspace is as
/// for `nnp_convolution_output`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nnp_conv2d_kernel_gradient(
    layer: *const Conv2d,
    input: *const f32,
    grad_output: *const f32,
    grad_kernel: *mut f32,
    grad_bias: *mut f32,
    workspace_buffer: *mut c_void,
    workspace_size: *mut usize,
    threadpool: PoolHandle,
) -> nnp_status {
    let call = Call {
        layer: Layer::General(layer),
        strategy: StrategyValue::COMPUTE,
        operands: Pointers::KernelGradient { input, grad_output, grad_kernel, grad_bias },
        workspace: Workspace { buffer: workspace_buffer, size: workspace_size },
        activation: None,
    };
    // SAFETY: the caller's promise is the same.
    unsafe { call.run("nnp_conv2d_kernel_gradient", threadpool, null_mut()) }
}
