from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memcpy


def address_of(array):
    """The address of a buffer's first element, several times quicker than `array.ctypes.data`."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_STRIDES)
    address = <uintptr_t>view.buf
    PyBuffer_Release(&view)
    return address


def memory_info():
    cdef size_t free_nbytes = 0, total_nbytes = 0
    check(cudaMemGetInfo(&free_nbytes, &total_nbytes))
    return free_nbytes, total_nbytes


def device_allocate(size_t nbytes):
    cdef void* pointer = NULL
    cdef cudaError_t status
    with nogil:
        status = cudaMalloc(&pointer, nbytes)
    check(status)
    return <uintptr_t>pointer


def device_free(uintptr_t pointer):
    cdef cudaError_t status
    with nogil:
        status = cudaFree(<void*>pointer)
    check(status)


def host_allocate(size_t nbytes):
    cdef void* pointer = NULL
    cdef cudaError_t status
    with nogil:
        status = cudaHostAlloc(&pointer, nbytes, cudaHostAllocMapped | cudaHostAllocPortable)
    check(status)
    return <uintptr_t>pointer


def host_free(uintptr_t pointer):
    cdef cudaError_t status
    with nogil:
        status = cudaFreeHost(<void*>pointer)
    check(status)


def host_register(uintptr_t pointer, size_t nbytes):
    cdef unsigned flags = cudaHostRegisterMapped | cudaHostRegisterPortable
    cdef cudaError_t status
    with nogil:
        status = cudaHostRegister(<void*>pointer, nbytes, flags)
    check(status)


def host_unregister(uintptr_t pointer):
    check(cudaHostUnregister(<void*>pointer))


def device_of_pointer(uintptr_t pointer):
    """The GPU that allocated or pinned this memory, or None for pageable host memory."""
    cdef cudaPointerAttributes attributes
    check(cudaPointerGetAttributes(&attributes, <void*>pointer))
    return None if attributes.type == cudaMemoryTypeUnregistered else attributes.device


def copy(uintptr_t destination, uintptr_t source, size_t nbytes, uintptr_t stream, bint wait):
    cdef cudaError_t status
    with nogil:
        status = cudaMemcpyAsync(
            <void*>destination, <void*>source, nbytes, cudaMemcpyDefault, as_stream(stream)
        )
        if wait and not status:
            status = cudaStreamSynchronize(as_stream(stream))
    check(status)


def staged_copy(uintptr_t to, uintptr_t source, size_t nbytes, bint to_device, int threads):
    cdef cudaError_t status
    with nogil:
        status = ape_staged_copy(<void*>to, <void*>source, nbytes, to_device, threads)
    check(status)


def stream_out(uintptr_t to, uintptr_t source, size_t nbytes):
    with nogil:
        ape_stream_out(<char*>to, <const char*>source, nbytes)


def fill_zero(uintptr_t pointer, size_t nbytes, uintptr_t stream):
    check(cudaMemsetAsync(<void*>pointer, 0, nbytes, as_stream(stream)))


def ipc_export(uintptr_t pointer):
    cdef cudaIpcMemHandle_t handle
    check(cudaIpcGetMemHandle(&handle, <void*>pointer))
    return handle.reserved[:sizeof(handle)]


def ipc_open(bytes exported):
    cdef cudaIpcMemHandle_t handle
    cdef void* pointer = NULL
    if len(exported) != sizeof(handle):
        raise ValueError(f"an IPC handle has {sizeof(handle)} bytes, not {len(exported)}")
    memcpy(&handle, <const char*>exported, sizeof(handle))
    check(cudaIpcOpenMemHandle(&pointer, handle, cudaIpcMemLazyEnablePeerAccess))
    return <uintptr_t>pointer


def ipc_close(uintptr_t pointer):
    check(cudaIpcCloseMemHandle(<void*>pointer))
