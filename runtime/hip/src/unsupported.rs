// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The rest of the API. These functions exist so that a program that is linked against them loads.
//!
//! Most read no argument, and so declare none: in the C calling convention, the caller removes them.

use std::ffi::{c_char, c_int, c_void};
use std::io::{stderr, Write};
use std::sync::atomic::AtomicPtr;
use std::sync::Once;

use crate::error::{api, Error};

fn refuse() -> Error {
    api(|| Err(Error::NOT_SUPPORTED))
}

/// `kernel<<<...>>>()` calls this first, and does nothing more if it fails. Such a launch has no
/// result to check, so the first one also says why nothing ran.
#[unsafe(no_mangle)]
extern "C" fn __hipPushCallConfiguration() -> Error {
    static NOTICE: Once = Once::new();
    let notice = b"libamdhip64: a kernel was not run, because HIP on CnuasGPU is for memory only\n";
    NOTICE.call_once(|| _ = stderr().write_all(notice));
    refuse()
}

/// A program from hipcc registers its kernels before `main`, even if it never launches one. It only
/// passes this handle on to the other registration functions.
#[unsafe(no_mangle)]
extern "C" fn __hipRegisterFatBinary() -> *mut *mut c_void {
    static HANDLE: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    HANDLE.as_ptr()
}

/// `hipChannelFormatDesc`: the bits of four channels, and their kind.
#[repr(C)]
struct ChannelFormat([c_int; 5]);

/// The constructor of a global texture calls this before `main`.
#[unsafe(no_mangle)]
extern "C" fn hipCreateChannelDesc(
    x: c_int,
    y: c_int,
    z: c_int,
    w: c_int,
    kind: c_int,
) -> ChannelFormat {
    ChannelFormat([x, y, z, w, kind])
}

macro_rules! functions {
    ($result:ty, $body:block $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $result $body
    )*};
}

functions! {
    (), {}
    __hipRegisterFunction __hipRegisterManagedVar __hipRegisterSurface __hipRegisterTexture
    __hipRegisterVar __hipUnregisterFatBinary
}

functions! {
    *const c_char, { c"unknown".as_ptr() }
    hipApiName hipKernelNameRef hipKernelNameRefByPtr
}

functions! {
    Error, { refuse() }
    _Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j
    _Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_
    __hipPopCallConfiguration hipArray3DCreate hipArray3DGetDescriptor hipArrayCreate
    hipArrayDestroy hipArrayGetDescriptor hipArrayGetInfo hipBindTexture hipBindTexture2D
    hipBindTextureToArray hipBindTextureToMipmappedArray hipChooseDevice hipConfigureCall
    hipCreateSurfaceObject hipCreateTextureObject hipCtxCreate hipCtxDestroy hipCtxDisablePeerAccess
    hipCtxEnablePeerAccess hipCtxGetApiVersion hipCtxGetCacheConfig hipCtxGetCurrent hipCtxGetDevice
    hipCtxGetFlags hipCtxGetSharedMemConfig hipCtxPopCurrent hipCtxPushCurrent hipCtxSetCacheConfig
    hipCtxSetCurrent hipCtxSetSharedMemConfig hipCtxSynchronize hipDestroyExternalMemory
    hipDestroyExternalSemaphore hipDestroySurfaceObject hipDestroyTextureObject
    hipDeviceDisablePeerAccess hipDeviceEnablePeerAccess hipDeviceGetCacheConfig
    hipDeviceGetDefaultMemPool hipDeviceGetGraphMemAttribute hipDeviceGetLimit hipDeviceGetMemPool
    hipDeviceGetP2PAttribute hipDeviceGetSharedMemConfig hipDeviceGraphMemTrim
    hipDevicePrimaryCtxGetState hipDevicePrimaryCtxRelease hipDevicePrimaryCtxReset
    hipDevicePrimaryCtxRetain hipDevicePrimaryCtxSetFlags hipDeviceSetCacheConfig
    hipDeviceSetGraphMemAttribute hipDeviceSetLimit hipDeviceSetMemPool hipDeviceSetSharedMemConfig
    hipDrvMemcpy2DUnaligned hipDrvMemcpy3D hipDrvMemcpy3DAsync hipDrvPointerGetAttributes
    hipEventRecord_spt hipExtGetLinkTypeAndHopCount hipExtLaunchKernel
    hipExtLaunchMultiKernelMultiDevice hipExtStreamCreateWithCUMask hipExtStreamGetCUMask
    hipExternalMemoryGetMappedBuffer hipFreeArray hipFreeAsync hipFreeMipmappedArray
    hipFuncGetAttribute hipFuncGetAttributes hipFuncSetAttribute hipFuncSetCacheConfig
    hipFuncSetSharedMemConfig hipGLGetDevices hipGetChannelDesc hipGetMipmappedArrayLevel
    hipGetSymbolAddress hipGetSymbolSize hipGetTextureAlignmentOffset
    hipGetTextureObjectResourceDesc hipGetTextureObjectResourceViewDesc
    hipGetTextureObjectTextureDesc hipGetTextureReference hipGraphAddChildGraphNode
    hipGraphAddDependencies hipGraphAddEmptyNode hipGraphAddEventRecordNode hipGraphAddEventWaitNode
    hipGraphAddHostNode hipGraphAddKernelNode hipGraphAddMemAllocNode hipGraphAddMemFreeNode
    hipGraphAddMemcpyNode hipGraphAddMemcpyNode1D hipGraphAddMemcpyNodeFromSymbol
    hipGraphAddMemcpyNodeToSymbol hipGraphAddMemsetNode hipGraphChildGraphNodeGetGraph hipGraphClone
    hipGraphCreate hipGraphDebugDotPrint hipGraphDestroy hipGraphDestroyNode
    hipGraphEventRecordNodeGetEvent hipGraphEventRecordNodeSetEvent hipGraphEventWaitNodeGetEvent
    hipGraphEventWaitNodeSetEvent hipGraphExecChildGraphNodeSetParams hipGraphExecDestroy
    hipGraphExecEventRecordNodeSetEvent hipGraphExecEventWaitNodeSetEvent
    hipGraphExecHostNodeSetParams hipGraphExecKernelNodeSetParams hipGraphExecMemcpyNodeSetParams
    hipGraphExecMemcpyNodeSetParams1D hipGraphExecMemcpyNodeSetParamsFromSymbol
    hipGraphExecMemcpyNodeSetParamsToSymbol hipGraphExecMemsetNodeSetParams hipGraphExecUpdate
    hipGraphGetEdges hipGraphGetNodes hipGraphGetRootNodes hipGraphHostNodeGetParams
    hipGraphHostNodeSetParams hipGraphInstantiate hipGraphInstantiateWithFlags
    hipGraphKernelNodeCopyAttributes hipGraphKernelNodeGetAttribute hipGraphKernelNodeGetParams
    hipGraphKernelNodeSetAttribute hipGraphKernelNodeSetParams hipGraphLaunch hipGraphLaunch_spt
    hipGraphMemAllocNodeGetParams hipGraphMemFreeNodeGetParams hipGraphMemcpyNodeGetParams
    hipGraphMemcpyNodeSetParams hipGraphMemcpyNodeSetParams1D hipGraphMemcpyNodeSetParamsFromSymbol
    hipGraphMemcpyNodeSetParamsToSymbol hipGraphMemsetNodeGetParams hipGraphMemsetNodeSetParams
    hipGraphNodeFindInClone hipGraphNodeGetDependencies hipGraphNodeGetDependentNodes
    hipGraphNodeGetEnabled hipGraphNodeGetType hipGraphNodeSetEnabled hipGraphReleaseUserObject
    hipGraphRemoveDependencies hipGraphRetainUserObject hipGraphUpload hipGraphicsGLRegisterBuffer
    hipGraphicsGLRegisterImage hipGraphicsMapResources hipGraphicsResourceGetMappedPointer
    hipGraphicsSubResourceGetMappedArray hipGraphicsUnmapResources hipGraphicsUnregisterResource
    hipImportExternalMemory hipImportExternalSemaphore hipIpcCloseMemHandle hipIpcGetEventHandle
    hipIpcGetMemHandle hipIpcOpenEventHandle hipIpcOpenMemHandle hipLaunchByPtr
    hipLaunchCooperativeKernel hipLaunchCooperativeKernelMultiDevice hipLaunchCooperativeKernel_spt
    hipLaunchHostFunc hipLaunchHostFunc_spt hipLaunchKernel hipLaunchKernel_spt hipMalloc3D
    hipMalloc3DArray hipMallocArray hipMallocAsync hipMallocFromPoolAsync hipMallocManaged
    hipMallocMipmappedArray hipMemAddressFree hipMemAddressReserve hipMemAdvise hipMemAllocPitch
    hipMemCreate hipMemExportToShareableHandle hipMemGetAccess hipMemGetAllocationGranularity
    hipMemGetAllocationPropertiesFromHandle hipMemImportFromShareableHandle hipMemMap
    hipMemMapArrayAsync hipMemPoolCreate hipMemPoolDestroy hipMemPoolExportPointer
    hipMemPoolExportToShareableHandle hipMemPoolGetAccess hipMemPoolGetAttribute
    hipMemPoolImportFromShareableHandle hipMemPoolImportPointer hipMemPoolSetAccess
    hipMemPoolSetAttribute hipMemPoolTrimTo hipMemPrefetchAsync hipMemRangeGetAttribute
    hipMemRangeGetAttributes hipMemRelease hipMemRetainAllocationHandle hipMemSetAccess hipMemUnmap
    hipMemcpy2DAsync_spt hipMemcpy2DFromArray hipMemcpy2DFromArrayAsync
    hipMemcpy2DFromArrayAsync_spt hipMemcpy2DFromArray_spt hipMemcpy2DToArray
    hipMemcpy2DToArrayAsync hipMemcpy2DToArrayAsync_spt hipMemcpy2DToArray_spt hipMemcpy2D_spt
    hipMemcpy3D hipMemcpy3DAsync hipMemcpy3DAsync_spt hipMemcpy3D_spt hipMemcpyAsync_spt
    hipMemcpyAtoH hipMemcpyFromArray hipMemcpyFromArray_spt hipMemcpyFromSymbol
    hipMemcpyFromSymbolAsync hipMemcpyFromSymbolAsync_spt hipMemcpyFromSymbol_spt hipMemcpyHtoA
    hipMemcpyParam2D hipMemcpyParam2DAsync hipMemcpyToArray hipMemcpyToSymbol hipMemcpyToSymbolAsync
    hipMemcpyToSymbolAsync_spt hipMemcpyToSymbol_spt hipMemcpy_spt hipMemset2DAsync_spt
    hipMemset2D_spt hipMemset3D hipMemset3DAsync hipMemset3DAsync_spt hipMemset3D_spt
    hipMemsetAsync_spt hipMemset_spt hipMipmappedArrayCreate hipMipmappedArrayDestroy
    hipMipmappedArrayGetLevel hipModuleGetFunction hipModuleGetGlobal hipModuleGetTexRef
    hipModuleLaunchCooperativeKernel hipModuleLaunchCooperativeKernelMultiDevice
    hipModuleLaunchKernel hipModuleLoad hipModuleLoadData hipModuleLoadDataEx
    hipModuleOccupancyMaxActiveBlocksPerMultiprocessor
    hipModuleOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    hipModuleOccupancyMaxPotentialBlockSize hipModuleOccupancyMaxPotentialBlockSizeWithFlags
    hipModuleUnload hipOccupancyMaxActiveBlocksPerMultiprocessor
    hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags hipOccupancyMaxPotentialBlockSize
    hipPointerSetAttribute hipProfilerStart hipProfilerStop hipSetupArgument
    hipSignalExternalSemaphoresAsync hipStreamAddCallback hipStreamAddCallback_spt
    hipStreamAttachMemAsync hipStreamBeginCapture hipStreamBeginCapture_spt hipStreamEndCapture
    hipStreamEndCapture_spt hipStreamGetCaptureInfo hipStreamGetCaptureInfo_spt
    hipStreamGetCaptureInfo_v2 hipStreamGetCaptureInfo_v2_spt hipStreamGetFlags_spt
    hipStreamGetPriority_spt hipStreamIsCapturing_spt hipStreamQuery_spt hipStreamSynchronize_spt
    hipStreamUpdateCaptureDependencies hipStreamWaitEvent_spt hipStreamWaitValue32
    hipStreamWaitValue64 hipStreamWriteValue32 hipStreamWriteValue64 hipTexObjectCreate
    hipTexObjectDestroy hipTexObjectGetResourceDesc hipTexObjectGetResourceViewDesc
    hipTexObjectGetTextureDesc hipTexRefGetAddress hipTexRefGetAddressMode hipTexRefGetFilterMode
    hipTexRefGetFlags hipTexRefGetFormat hipTexRefGetMaxAnisotropy hipTexRefGetMipmapFilterMode
    hipTexRefGetMipmapLevelBias hipTexRefGetMipmapLevelClamp hipTexRefSetAddress
    hipTexRefSetAddress2D hipTexRefSetAddressMode hipTexRefSetArray hipTexRefSetBorderColor
    hipTexRefSetFilterMode hipTexRefSetFlags hipTexRefSetFormat hipTexRefSetMaxAnisotropy
    hipTexRefSetMipmapFilterMode hipTexRefSetMipmapLevelBias hipTexRefSetMipmapLevelClamp
    hipTexRefSetMipmappedArray hipThreadExchangeStreamCaptureMode hipUnbindTexture
    hipUserObjectCreate hipUserObjectRelease hipUserObjectRetain hipWaitExternalSemaphoresAsync
}
