// Streams, events and the rules of stream capture. Work is done at once, so a stream is always idle.
#include <pthread.h>

#include <map>

#include "tools/sim/driver/driver.hpp"

namespace cuguard::sim {
namespace {

struct Stream {
    Context* context;
    unsigned flags;
};

struct Capture {
    Stream stream;
    CUstreamCaptureMode mode;
    pthread_t thread;
    uint64_t id;
    CUgraph graph;
    bool invalidated = false;

    bool is_this_threads() const { return pthread_equal(thread, pthread_self()) != 0; }
};

using Streams = std::map<CUstream, Stream>;
using Captures = std::map<CUstream, Capture>;

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

bool is_legacy(CUstream stream) { return stream == nullptr || stream == CU_STREAM_LEGACY; }

/// Each thread's own default stream goes by an address that is that thread's alone.
CUstream identity_of(CUstream stream) {
    return stream == CU_STREAM_PER_THREAD ? reinterpret_cast<CUstream>(&thread_mode) : stream;
}

Capture* capture_of(CUstream stream) {
    const auto entry = lasting<Captures>().find(identity_of(stream));
    return entry != lasting<Captures>().end() ? &entry->second : nullptr;
}

/// Invalidates the captures that `forbids` picks, and returns `refusal` if there was one.
template <class Predicate>
CUresult invalidate(Predicate forbids, CUresult refusal = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) {
    CUresult status = CUDA_SUCCESS;
    for (auto& [stream, capture] : lasting<Captures>()) {
        if (!forbids(capture)) continue;
        capture.invalidated = true;
        status = refusal;
    }
    return status;
}

bool waits_for_legacy(const Capture& capture, const Context& context) {
    return capture.stream.context == &context && (capture.stream.flags & CU_STREAM_NON_BLOCKING) == 0;
}

template <class Body>
CUresult on_known_stream(CUstream stream, Body body) {
    return in_driver([&] {
        if (is_legacy(stream) || stream == CU_STREAM_PER_THREAD) {
            const CUresult status = status_of(current_context());
            return status != CUDA_SUCCESS ? status : body(Stream{current_context(), 0});
        }
        const auto entry = lasting<Streams>().find(stream);
        if (entry == lasting<Streams>().end()) return CUDA_ERROR_INVALID_HANDLE;
        const CUresult status = status_of(entry->second.context);
        return status != CUDA_SUCCESS ? status : body(entry->second);
    });
}

CUresult check_waitable(const Stream& known, CUstream stream) {
    if (const CUresult status = check_stream(*known.context, stream)) return status;
    return invalidate([&](const Capture& capture) { return &capture == capture_of(stream); });
}

}  // namespace

CUresult check_unsafe_call() {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
    return invalidate([](const Capture& capture) {
        if (capture.is_this_threads()) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    });
}

CUresult check_no_capture(const Context& context) {
    return invalidate([&](const Capture& capture) { return capture.stream.context == &context; });
}

CUresult check_stream(const Context& context, CUstream stream) {
    if (is_legacy(stream)) {
        return invalidate([&](const Capture& capture) { return waits_for_legacy(capture, context); },
                          CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
    const Capture* capture = capture_of(stream);
    return capture != nullptr && capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

bool is_capturing(CUstream stream) { return capture_of(stream) != nullptr; }

void drop_streams_of(const Context& context) {
    std::erase_if(lasting<Streams>(), [&](const auto& entry) { return entry.second.context == &context; });
    std::erase_if(lasting<Captures>(), [&](const auto& entry) { return entry.second.stream.context == &context; });
}

}  // namespace cuguard::sim

using namespace cuguard::sim;

SIM_API CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    return in_context([&](Context& context) {
        if (const CUresult status = put_token(stream)) return status;
        lasting<Streams>()[*stream] = {&context, flags};
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) {
    return cuStreamCreate(stream, flags);
}

SIM_API CUresult cuStreamDestroy_v2(CUstream stream) {
    return in_driver([&] {
        lasting<Captures>().erase(stream);
        return lasting<Streams>().erase(stream) > 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
    });
}

SIM_API CUresult cuStreamDestroy(CUstream stream) { return cuStreamDestroy_v2(stream); }

SIM_API CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
    return on_known_stream(stream, [&](const Stream& known) { return put(context, known.context); });
}

SIM_API CUresult cuStreamGetFlags(CUstream stream, unsigned* flags) {
    return on_known_stream(stream, [&](const Stream& known) { return put(flags, known.flags); });
}

SIM_API CUresult cuStreamGetPriority(CUstream /*stream*/, int* priority) { return answer(priority, 0); }

SIM_API CUresult cuStreamQuery(CUstream stream) {
    return on_known_stream(stream, [&](const Stream& known) { return check_waitable(known, stream); });
}

SIM_API CUresult cuStreamSynchronize(CUstream stream) {
    return on_known_stream(stream, [&](const Stream& known) {
        if (const CUresult status = check_waitable(known, stream)) return status;
        if (const CUresult status = check_unsafe_call()) return status;
        release_idle_pool_memory();
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode*, const CUgraphEdgeData*,
                                             size_t, CUstreamCaptureMode mode) {
    return on_known_stream(stream, [&](const Stream& known) {
        static uint64_t last_id = 0;
        if (is_legacy(stream)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        if (is_capturing(stream)) return CUDA_ERROR_ILLEGAL_STATE;
        if (graph == nullptr) put_token(&graph);
        lasting<Captures>()[identity_of(stream)] = {known, mode, pthread_self(), ++last_id, graph};
        return CUDA_SUCCESS;
    });
}

SIM_API CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    return cuStreamBeginCaptureToGraph(stream, nullptr, nullptr, nullptr, 0, mode);
}

SIM_API CUresult cuStreamBeginCapture(CUstream stream) {
    return cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

SIM_API CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    return on_known_stream(stream, [&](const Stream&) {
        const Capture* capture = capture_of(stream);
        if (capture == nullptr) return CUDA_ERROR_ILLEGAL_STATE;
        if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !capture->is_this_threads()) {
            return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
        }
        const bool invalidated = capture->invalidated;
        put(graph, invalidated ? nullptr : capture->graph);
        lasting<Captures>().erase(identity_of(stream));
        return invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    });
}

SIM_API CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id) {
    return on_known_stream(stream, [&](const Stream& known) {
        for (const auto& [other, capture] : lasting<Captures>()) {
            if (is_legacy(stream) && waits_for_legacy(capture, *known.context))
                return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
        }
        const Capture* capture = capture_of(stream);
        if (capture == nullptr) return put(status, CU_STREAM_CAPTURE_STATUS_NONE);
        put(id, capture->id);
        return put(status,
                   capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE);
    });
}

SIM_API CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                           CUgraph* graph, const CUgraphNode** nodes, size_t* count) {
    put(graph, nullptr);
    put(nodes, nullptr);
    put(count, 0);
    return cuStreamGetCaptureInfo(stream, status, id);
}

SIM_API CUresult cuStreamGetCaptureInfo_v3(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                           CUgraph* graph, const CUgraphNode** nodes, const CUgraphEdgeData** edges,
                                           size_t* count) {
    put(edges, nullptr);
    return cuStreamGetCaptureInfo_v2(stream, status, id, graph, nodes, count);
}

SIM_API CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
    return cuStreamGetCaptureInfo(stream, status, nullptr);
}

SIM_API CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    return in_driver(
        [&] { return mode != nullptr ? put(mode, std::exchange(thread_mode, *mode)) : CUDA_ERROR_INVALID_VALUE; });
}

SIM_API CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
    return in_context([&](Context&) { return put_token(event); });
}

// Autotuners divide by this time, so it is not zero.
SIM_API CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { return answer(milliseconds, 1); }
SIM_API CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent, CUevent) { return answer(milliseconds, 1); }
