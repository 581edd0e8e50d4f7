// The table of runtime.h served by CUDA's runtime library, for an exported function.
#ifndef SDFLOW_STANDALONE_CUDA_H
#define SDFLOW_STANDALONE_CUDA_H

#include "standalone.h"

namespace sdflow {

inline int checked(cudaError_t error) {
    if (error == cudaSuccess) return SDFLOW_OK;
    cudaGetLastError();
    return report(error == cudaErrorMemoryAllocation ? SDFLOW_NO_MEMORY : SDFLOW_FAILED, cudaGetErrorString(error));
}

// `offsets` finds each parameter in what sdflow::launch has packed.
struct Kernel {
    const void* function;
    int threads, cluster;
    void (*offsets)(const char* packed, void** parameters);
};

template <class... Parameters> void find_parameters(const char* packed, void** parameters) {
    int64_t end = 0;
    ((end += -end & (alignof(Parameters) - 1), *parameters++ = const_cast<char*>(packed) + end, end += sizeof(Parameters)),
     ...);
}

template <class... Parameters> Kernel kernel(void (*function)(Parameters...), int threads, int cluster) {
    return {reinterpret_cast<const void*>(function), threads, cluster, find_parameters<Parameters...>};
}

// A copy between views with gaps.
struct StridedCopy {
    int64_t size;
    bool from_device, to_device;
};

template <class Indices> __global__ void check_indices(Indices indices, int64_t* broken) {
    for (int64_t at = int64_t(blockIdx.x) * 256 + threadIdx.x; at < indices.size(); at += int64_t(gridDim.x) * 256)
        if (!indices.hold_at(at)) *broken = 1;
}

// CUDA's default pool gives its memory back at each synchronisation. This one keeps up to an eighth of the device.
inline int memory_pool(cudaMemPool_t* found) {
    static cudaMemPool_t pools[256];
    int device;
    SDFLOW_TRY(checked(cudaGetDevice(&device)));
    if ((*found = __atomic_load_n(&pools[device], __ATOMIC_ACQUIRE))) return SDFLOW_OK;
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device;
    size_t unused, total;
    SDFLOW_TRY(checked(cudaMemGetInfo(&unused, &total)));
    SDFLOW_TRY(checked(cudaMemPoolCreate(found, &properties)));
    uint64_t kept = total / 8;
    __atomic_store_n(&pools[device], *found, __ATOMIC_RELEASE);
    return checked(cudaMemPoolSetAttribute(*found, cudaMemPoolAttrReleaseThreshold, &kept));
}

// The runtime of one call.
class DeviceCall : public HostCall {
  public:
    DeviceCall(void* stream, const Kernel* kernels, const StridedCopy* copies)
        : stream(static_cast<cudaStream_t>(stream)), kernels(kernels), copies(copies) {
        allocate = [](sdflow_runtime* rt, int64_t bytes) { return of(rt).memory(bytes); };
        release = [](sdflow_runtime* rt, void* data) { of(rt).give_back(data); };
        zeroed = [](sdflow_runtime* rt, int64_t bytes) { return of(rt).tickets_of(bytes); };
        device_fault = [](sdflow_runtime* rt) { return of(rt).fault_on_device(); };
        copy = [](sdflow_runtime* rt, void* to, const void* from, int64_t bytes, int direction) {
            SDFLOW_TRY(of(rt).move(to, from, bytes, direction));
            return direction == SDFLOW_TO_HOST ? of(rt).raised() : 0;
        };
        launch = [](sdflow_runtime* rt, int number, int64_t blocks, int64_t shared, const void* arguments, int64_t) {
            return of(rt).start(of(rt).kernels[number], blocks, shared, static_cast<const char*>(arguments));
        };
        call = [](sdflow_runtime* rt, int number, const sdflow_view* views) {
            SDFLOW_TRY(of(rt).copy_strided(of(rt).copies[number], views[0], views[1]));
            return of(rt).raised();
        };
    }

    DeviceCall(const DeviceCall&) = delete;
    ~DeviceCall() { give_back(tickets), give_back(faults); }

    // It waits for the device only if a kernel can raise an error.
    int finish(int status) { return allocation ? allocation : status ? status : raised(); }

    template <class Indices> int check(Indices indices, const char* message) {
        if (!indices.size()) return SDFLOW_OK;
        int64_t broken = 0, *flag = static_cast<int64_t*>(zeros(sizeof broken));
        if (!flag) return allocation;
        check_indices<<<sd::min(indices.size() / 256 + 1, 4096), 256, 0, stream>>>(indices, flag);
        int status = checked(cudaGetLastError());
        if (!status) status = move(&broken, flag, sizeof broken, SDFLOW_TO_HOST);
        give_back(flag);
        return broken ? report(SDFLOW_BAD_ARGUMENT, message) : status;
    }

  private:
    cudaStream_t stream;
    const Kernel* kernels;
    const StridedCopy* copies;
    void *tickets = nullptr, *faults = nullptr;
    int64_t ticket_bytes = 0;
    int allocation = SDFLOW_OK;  // why one failed, since a null pointer does not say

    static DeviceCall& of(sdflow_runtime* rt) { return *static_cast<DeviceCall*>(rt); }

    void* memory(int64_t bytes) {
        cudaMemPool_t from;
        void* data = nullptr;
        if (!allocation) allocation = memory_pool(&from);
        if (!allocation) allocation = checked(cudaMallocFromPoolAsync(&data, bytes, from, stream));
        return allocation ? nullptr : data;
    }

    void give_back(void* data) {
        if (data) cudaFreeAsync(data, stream);
    }

    void* zeros(int64_t bytes) {
        void* data = memory(bytes);
        if (data && (allocation = checked(cudaMemsetAsync(data, 0, bytes, stream)))) give_back(data);
        return allocation ? nullptr : data;
    }

    void* tickets_of(int64_t bytes) {
        if (!tickets || bytes > ticket_bytes) {
            give_back(tickets);
            tickets = zeros(ticket_bytes = sd::max(bytes, 1));
        }
        return tickets;
    }

    sdflow_fault* fault_on_device() {
        return static_cast<sdflow_fault*>(faults ? faults : faults = zeros(sizeof(sdflow_fault)));
    }

    int raised() {
        if (faults) SDFLOW_TRY(move(&fault, faults, sizeof fault, SDFLOW_TO_HOST));
        return faults ? int(fault.number) : 0;
    }

    int move(void* to, const void* from, int64_t bytes, int direction) {
        if (bytes) SDFLOW_TRY(checked(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream)));
        return direction == SDFLOW_ON_DEVICE ? 0 : checked(cudaStreamSynchronize(stream));
    }

    int start(const Kernel& kernel, int64_t blocks, int64_t shared, const char* packed) {
        const auto allow = [&](cudaFuncAttribute what, int value) {
            return checked(cudaFuncSetAttribute(kernel.function, what, value));
        };
        if (shared > 32 << 10) {  // the most that the device has, so that threads with other sizes do not interfere
            int device, most;
            cudaFuncAttributes own;
            SDFLOW_TRY(checked(cudaGetDevice(&device)));
            SDFLOW_TRY(checked(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device)));
            SDFLOW_TRY(checked(cudaFuncGetAttributes(&own, kernel.function)));
            SDFLOW_TRY(allow(cudaFuncAttributeMaxDynamicSharedMemorySize, most - int(own.sharedSizeBytes)));
        }
        if (kernel.cluster > 8) SDFLOW_TRY(allow(cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
        void* parameters[1024];
        kernel.offsets(packed, parameters);
        return checked(cudaLaunchKernel(kernel.function, dim3(blocks), dim3(kernel.threads), parameters, shared, stream));
    }

    // Through copies on the host of all the bytes between each view's ends.
    int copy_strided(const StridedCopy& kind, const sdflow_view& from, const sdflow_view& to) {
        const Span source = span_of(from, kind.size), target = span_of(to, kind.size);
        if (!target.high) return SDFLOW_OK;
        Buffer<char> staged_source(this), staged_target(this);
        char *read = (char*)from.data, *written = (char*)to.data;
        if (kind.from_device) SDFLOW_TRY(fetch(staged_source, source, read));
        if (kind.to_device) SDFLOW_TRY(fetch(staged_target, target, written));
        int64_t count = 1;
        for (int64_t axis = 0; axis < to.rank; ++axis) count *= to.shape[axis];
        for (int64_t position = 0; position < count; ++position) {
            int64_t at = 0, place = 0;
            for (int64_t axis = to.rank - 1, rest = position; axis >= 0; rest /= to.shape[axis--])
                at += rest % to.shape[axis] * from.strides[axis], place += rest % to.shape[axis] * to.strides[axis];
            memcpy(written + place * kind.size, read + at * kind.size, kind.size);
        }
        if (!kind.to_device) return SDFLOW_OK;
        return move((char*)to.data + target.low, staged_target.data, target.high - target.low, SDFLOW_TO_DEVICE);
    }

    int fetch(Buffer<char>& staged, Span span, char*& first) {
        SDFLOW_TRY(staged.allocate(span.high - span.low));
        SDFLOW_TRY(move(staged.data, first + span.low, span.high - span.low, SDFLOW_TO_HOST));
        first = staged.data - span.low;
        return SDFLOW_OK;
    }
};

}  // namespace sdflow

#endif
