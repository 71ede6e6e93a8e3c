# DLPack's capsules, in the unversioned form that every producer and consumer accepts.

from cpython.pycapsule cimport (
    PyCapsule_GetPointer,
    PyCapsule_IsValid,
    PyCapsule_New,
    PyCapsule_SetName,
)
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int32_t, uint8_t, uint16_t
from libc.stdlib cimport free, malloc


cdef extern from "Python.h":
    int Py_IsInitialized() nogil


cdef struct ManagedTensor:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t type_code
    uint8_t type_bits
    uint16_t type_lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset
    void* owner
    void (*deleter)(ManagedTensor*) noexcept nogil


cdef void delete_tensor(ManagedTensor* tensor) noexcept nogil:
    if Py_IsInitialized():  # a consumer may free the tensor after Python has shut down
        with gil:
            Py_DECREF(<object>tensor.owner)
    free(tensor)


cdef void delete_unconsumed(object capsule) noexcept:
    if PyCapsule_IsValid(capsule, "dltensor"):
        delete_tensor(<ManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor"))


def dlpack_export(owner, uintptr_t pointer, tuple device, tuple dtype, tuple shape, tuple strides):
    cdef int ndim = len(shape)
    cdef size_t nbytes = sizeof(ManagedTensor) + 2 * ndim * sizeof(int64_t)
    cdef ManagedTensor* tensor = <ManagedTensor*>malloc(nbytes)
    if not tensor:
        raise MemoryError
    tensor.data = <void*>pointer
    tensor.device_type, tensor.device_id = device
    tensor.ndim = ndim
    tensor.type_code, tensor.type_bits, tensor.type_lanes = dtype
    tensor.shape = <int64_t*>(tensor + 1)
    tensor.strides = tensor.shape + ndim
    for axis in range(ndim):
        tensor.shape[axis], tensor.strides[axis] = shape[axis], strides[axis]
    tensor.byte_offset = 0
    tensor.owner = <void*>owner
    tensor.deleter = delete_tensor
    Py_INCREF(owner)
    return PyCapsule_New(tensor, "dltensor", delete_unconsumed)


cdef class _Consumed:
    """Keeps a producer's tensor alive."""

    cdef ManagedTensor* tensor

    def __dealloc__(self):
        if self.tensor and self.tensor.deleter:
            self.tensor.deleter(self.tensor)


def dlpack_import(capsule):
    """Consume a capsule, and give the arguments of `dlpack_export`. C order may have no strides."""
    cdef ManagedTensor* tensor = <ManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor")
    cdef _Consumed owner = _Consumed()
    PyCapsule_SetName(capsule, "used_dltensor")
    owner.tensor = tensor
    return (
        owner,
        <uintptr_t>tensor.data + tensor.byte_offset,
        (tensor.device_type, tensor.device_id),
        (tensor.type_code, tensor.type_bits, tensor.type_lanes),
        tuple([tensor.shape[axis] for axis in range(tensor.ndim)]),
        tuple([tensor.strides[axis] for axis in range(tensor.ndim)]) if tensor.strides else None,
    )
