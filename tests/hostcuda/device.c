/* Device queries, and the lookup through which NCCL reaches the driver API. */
#include "device.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "allocation.h"
#include "backlog.h"
#include "driver.h"
#include "support.h"

static atomic_bool is_initialized; /* the runtime does that in its first call, and a fork must come before */
static _Thread_local int current;
static _Thread_local bool has_context;

void device_bind_context(void)
{
    backlog_notice_call();
    driver_enter();
    is_initialized = true;
    has_context = true;
}

bool device_has_context(void)
{
    driver_enter();
    return has_context;
}

static int visible_devices(void)
{
    const char *given = getenv("HOSTCUDA_DEVICES");
    return given ? atoi(given) : DEVICE_COUNT;
}

CUresult cuInit(unsigned Flags)
{
    is_initialized = true;
    return CUDA_SUCCESS;
}

cudaError_t cudaDriverGetVersion(int *version)
{
    *version = 13000;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void)
{
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaSuccess:
        return "no error";
    case cudaErrorInvalidValue:
        return "invalid argument";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorInvalidDevice:
        return "invalid device ordinal";
    case cudaErrorDeviceUninitialized:
        return "invalid device context";
    case cudaErrorInvalidResourceHandle:
        return "invalid resource handle";
    case cudaErrorNotReady:
        return "device not ready";
    case cudaErrorIllegalAddress:
        return "an illegal memory access was encountered";
    case cudaErrorLaunchFailure:
        return "unspecified launch failure";
    case cudaErrorStreamCaptureUnsupported:
        return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated:
        return "operation failed due to a previous error during capture";
    case cudaErrorNotSupported:
        return "operation not supported";
    default:
        return "unknown error";
    }
}

cudaError_t cudaGetDeviceCount(int *count)
{
    is_initialized = true;
    *count = visible_devices();
    return cudaSuccess;
}

CUresult cuDeviceGetCount(int *count)
{
    if (!is_initialized)
        return CUDA_ERROR_NOT_INITIALIZED;
    *count = visible_devices();
    return CUDA_SUCCESS;
}

/* It waits for no lock. If it did, no abort could end a wait, since NCCL calls it to log an abort's start. */
cudaError_t cudaGetDevice(int *device)
{
    is_initialized = true;
    *device = current;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    if (device < 0 || device >= visible_devices())
        return cudaErrorInvalidDevice;
    device_bind_context();
    current = device;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int len, int device)
{
    snprintf(id, len, "0000:%02X:00.0", FIRST_BUS + device);
    return cudaSuccess;
}
ALSO_NAMED(cudaDeviceGetPCIBusId, cuDeviceGetPCIBusId);

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
    *can = device != peer;
    return cudaSuccess;
}

cudaError_t cudaDeviceSetLimit(enum cudaLimit limit, size_t value)
{
    return cudaSuccess;
}

/* NCCL probes for legacy IPC and does without it. */
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr)
{
    return cudaErrorNotSupported;
}

/* Runtime and driver attributes share their numbering. */
CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *pi = CC_MAJOR;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
        *pi = CC_MINOR;
        break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *pi = 108;
        break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
        *pi = 163 << 10;
        break;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
        *pi = 1;
        break;
    default:
        *pi = 0;
    }
    return CUDA_SUCCESS;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
    return (cudaError_t)cuDeviceGetAttribute(value, (CUdevice_attribute)attr, device);
}

/* Only the leading fields, whose layout is the same in CUDA 12 and 13. */
#undef cudaGetDeviceProperties
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    memset(prop, 0, offsetof(struct cudaDeviceProp, regsPerBlock));
    snprintf(prop->name, sizeof prop->name, "hostcuda");
    prop->uuid.bytes[0] = (char)(device + 1);
    prop->totalGlobalMem = allocation_capacity();
    return cudaSuccess;
}

ALSO_NAMED(cudaGetDeviceProperties, cudaGetDeviceProperties_v2);

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attr, const void *func)
{
    attr->sharedSizeBytes = attr->localSizeBytes = 0;
    return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void *func, enum cudaFuncAttribute attr, int value)
{
    return cudaSuccess;
}

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *function, const void *symbol)
{
    *function = (cudaFunction_t)symbol;
    return cudaSuccess;
}

/* Runtime and driver errors share their numbering too. */
CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    *pStr = cudaGetErrorString((cudaError_t)error);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    return cuGetErrorString(error, pStr);
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    *device = current;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    driver_enter();
    *pctx = has_context ? (CUcontext)(intptr_t)(current + 1) : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    driver_enter();
    if ((uintptr_t)ctx > DEVICE_COUNT)
        return CUDA_ERROR_INVALID_CONTEXT;
    has_context = ctx != NULL;
    current = ctx ? (int)(intptr_t)ctx - 1 : 0;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev)
{
    *uuid = (CUuuid){{(char)(dev + 1)}};
    return CUDA_SUCCESS;
}

/* NCCL 2.32 asks for this, which the headers of CUDA 13.0 lack. These devices are on no fabric. */
CUresult cuDeviceGetCliqueCount(size_t *count, CUdevice dev);
CUresult cuDeviceGetCliqueCount(size_t *count, CUdevice dev)
{
    *count = 0;
    return CUDA_SUCCESS;
}

static CUresult unimplemented(void)
{
    fprintf(stderr, "hostcuda: a driver function that is not implemented was called\n");
    return CUDA_ERROR_NOT_SUPPORTED;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **func, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status)
{
    char v2[128]; /* cuda.h renames some functions to NAME_v2 */
    snprintf(v2, sizeof v2, "%s_v2", symbol);
    *func = dlsym(RTLD_DEFAULT, symbol);
    if (!*func)
        *func = dlsym(RTLD_DEFAULT, v2);
    if (!*func)
        *func = (void *)unimplemented;
    if (status)
        *status = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

#undef cudaGetDriverEntryPoint
cudaError_t cudaGetDriverEntryPoint(const char *symbol, void **func, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *status)
{
    return cudaGetDriverEntryPointByVersion(symbol, func, CUDART_VERSION, flags, status);
}
