def load_kernel(bytes cubin, str name):
    """Load a cubin for the life of the process, and give the handle of its kernel `name`."""
    cdef cudaLibrary_t library = NULL
    cdef cudaKernel_t kernel = NULL
    check(cudaLibraryLoadData(&library, <const char*>cubin, NULL, NULL, 0, NULL, NULL, 0))
    check(cudaLibraryGetKernel(&kernel, library, name.encode()))
    return <uintptr_t>kernel


def launch(uintptr_t kernel, tuple shape, bytes parameters, uintptr_t stream):
    """Launch a kernel that takes one struct. `shape` is the grid's x and y, then the block's."""
    cdef unsigned grid_x, grid_y, block_x, block_y
    grid_x, grid_y, block_x, block_y = shape
    cdef void* argument = <void*><const char*>parameters
    cdef cudaError_t status
    with nogil:
        status = cudaLaunchKernel(
            <void*>kernel,
            dim3(grid_x, grid_y),
            dim3(block_x, block_y),
            &argument,
            0,
            as_stream(stream),
        )
    check(status)


def launch_gate(uintptr_t flags, uint32_t ticket, uint64_t timeout_ns, uintptr_t stream):
    check(ape_launch_gate(<GateFlags*>flags, ticket, timeout_ns, as_stream(stream)))


def launch_spin(int64_t cycles, uintptr_t stream):
    check(ape_launch_spin(cycles, as_stream(stream)))


def launch_stamp(uintptr_t nanoseconds, uintptr_t stream):
    check(ape_launch_stamp(<uint64_t*>nanoseconds, as_stream(stream)))


def launch_flush(uintptr_t zeros, size_t nbytes, uintptr_t stream):
    check(ape_launch_flush(<void*>zeros, nbytes, as_stream(stream)))


def launch_copy(uintptr_t destination, uintptr_t source, size_t nbytes, uintptr_t stream):
    check(ape_launch_copy(<void*>destination, <void*>source, nbytes, as_stream(stream)))


def capture_begin(uintptr_t stream):
    """Start a capture in relaxed mode, which lets allocators call cudaMalloc meanwhile."""
    check(cudaStreamBeginCapture(as_stream(stream), cudaStreamCaptureModeRelaxed))


def capture_end(uintptr_t stream):
    cdef cudaGraph_t graph = NULL
    check(cudaStreamEndCapture(as_stream(stream), &graph))
    return <uintptr_t>graph


def capture_destroy(uintptr_t graph):
    check(cudaGraphDestroy(<cudaGraph_t>graph))


def graph_instantiate(uintptr_t graph):
    """Make a captured graph executable. An empty graph gives 0."""
    cdef cudaGraphExec_t executable = NULL
    cdef size_t nodes = 0
    check(cudaGraphGetNodes(<cudaGraph_t>graph, NULL, &nodes))
    if nodes:
        check(cudaGraphInstantiate(&executable, <cudaGraph_t>graph, 0))
    return <uintptr_t>executable


def graph_launch(uintptr_t graph, uintptr_t stream):
    cdef cudaError_t status
    with nogil:
        status = cudaGraphLaunch(<cudaGraphExec_t>graph, as_stream(stream))
    check(status)


def graph_destroy(uintptr_t graph):
    check(cudaGraphExecDestroy(<cudaGraphExec_t>graph))
