// Moves pageable memory at close to the link's speed. The driver stages it through pinned memory on
// one thread, whose memcpy bounds it. Here several threads do, each with two pinned buffers
// and a stream for each, so that a thread fills one buffer while the other crosses the link.
#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "ape.h"

namespace ape {
namespace {

// A thread's two buffers fit in its core's own cache; at twice the size, downloads are 30% slower.
constexpr size_t kBufferBytes = 1 << 20, kGrainBytes = 256 << 10, kLineBytes = 64;
constexpr size_t kTaper = 12;  // the link is about this many times as quick as one memcpy

// A copy that bypasses the caches, and so doesn't read the memory that it is about to overwrite.
void stream_out(char* to, const char* from, size_t nbytes) {
  size_t done = 0;
#ifdef __SSE2__
  done = std::min(nbytes, -reinterpret_cast<uintptr_t>(to) % kLineBytes);
  std::memcpy(to, from, done);
  for (; done + kLineBytes <= nbytes; done += kLineBytes) {
    for (size_t part = done; part < done + kLineBytes; part += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + part),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + part)));
    }
  }
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, nbytes - done);
}

struct Chunk {
  size_t offset = 0, nbytes = 0;
};

struct Transfer {
  char* destination;
  const char* source;
  size_t nbytes;
  bool to_device;
  std::atomic<size_t> claimed{0};

  // Threads claim chunks as they come free, so one that is slow holds nobody up. Large chunks make
  // for fewer calls, but the link idles during an upload's first memcpy and a download's last, so
  // chunks taper towards that end.
  Chunk claim() {
    for (size_t offset = claimed; offset < nbytes;) {
      const size_t from_the_end = to_device ? offset : nbytes - offset;
      const size_t size = std::min(
          {(from_the_end / kTaper / kGrainBytes + 1) * kGrainBytes, kBufferBytes, nbytes - offset});
      if (claimed.compare_exchange_weak(offset, offset + size)) return {offset, size};
    }
    return {};
  }
};

// One thread's streams and buffers.
class Lane {
 public:
  cudaError_t work_on(Transfer& transfer, int device) {
    if (auto status = open(device)) return status;
    const cudaError_t status = transfer.to_device ? upload(transfer) : download(transfer);
    const cudaError_t first = wait(0), second = wait(1);
    return status ? status : first ? first : second;
  }

 private:
  cudaError_t open(int device) {
    if (memory_) return cudaSuccess;
    if (auto status = cudaSetDevice(device)) return status;
    for (cudaStream_t& stream : streams_) {
      if (stream) continue;
      if (auto status = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)) return status;
    }
    return cudaMallocHost(reinterpret_cast<void**>(&memory_), 2 * kBufferBytes);
  }

  char* buffer(int side) { return memory_ + side * kBufferBytes; }

  cudaError_t send(void* to, const void* from, size_t nbytes, cudaMemcpyKind kind, int side) {
    busy_[side] = true;
    return cudaMemcpyAsync(to, from, nbytes, kind, streams_[side]);
  }

  cudaError_t wait(int side) {
    return std::exchange(busy_[side], false) ? cudaStreamSynchronize(streams_[side]) : cudaSuccess;
  }

  cudaError_t upload(Transfer& transfer) {
    for (int side = 0;; side ^= 1) {
      if (auto status = wait(side)) return status;
      const Chunk chunk = transfer.claim();
      if (!chunk.nbytes) return cudaSuccess;
      std::memcpy(buffer(side), transfer.source + chunk.offset, chunk.nbytes);
      char* to = transfer.destination + chunk.offset;
      if (auto status = send(to, buffer(side), chunk.nbytes, cudaMemcpyHostToDevice, side)) {
        return status;
      }
    }
  }

  cudaError_t download(Transfer& transfer) {
    Chunk arriving;
    for (int side = 0;; side ^= 1) {
      const Chunk next = transfer.claim();
      if (next.nbytes) {
        const char* from = transfer.source + next.offset;
        if (auto status = send(buffer(side), from, next.nbytes, cudaMemcpyDeviceToHost, side)) {
          return status;
        }
      }
      if (arriving.nbytes) {
        if (auto status = wait(side ^ 1)) return status;
        stream_out(transfer.destination + arriving.offset, buffer(side ^ 1), arriving.nbytes);
      }
      if (!next.nbytes) return cudaSuccess;
      arriving = next;
    }
  }

  cudaStream_t streams_[2] = {};
  bool busy_[2] = {};
  char* memory_ = nullptr;
};

// One device's threads. They sleep between transfers and are never joined, because CUDA may be gone
// by the time that static objects are destroyed.
class Crew {
 public:
  explicit Crew(int device) : device_(device) {}

  cudaError_t run(Transfer& transfer, int threads) {
    const std::lock_guard one_at_a_time(busy_);
    for (; hired_ < threads - 1; ++hired_) std::thread(&Crew::serve, this, hired_).detach();
    status_ = cudaSuccess;
    offer(&transfer, threads - 1);
    const cudaError_t own_status = own_lane_.work_on(transfer, device_);
    // Waking can take as long as the copy. So a thread that is still asleep is not waited for, and
    // this one doesn't sleep.
    offer(nullptr, 0);
    while (working_) std::this_thread::yield();
    return own_status ? own_status : status_.load();
  }

 private:
  void offer(Transfer* transfer, int wanted) {
    {
      const std::lock_guard lock(mutex_);
      transfer_ = transfer, wanted_ = wanted, ++round_;
    }
    if (transfer) offered_.notify_all();
  }

  void serve(int rank) {
    Lane lane;
    for (uint64_t last_round = 0;;) {
      std::unique_lock lock(mutex_);
      offered_.wait(lock, [&] { return round_ != last_round && rank < wanted_; });
      Transfer& transfer = *transfer_;
      last_round = round_, ++working_;
      lock.unlock();
      if (auto status = lane.work_on(transfer, device_)) status_ = status;
      --working_;
    }
  }

  const int device_;
  Lane own_lane_;
  std::mutex busy_, mutex_;
  std::condition_variable offered_;
  Transfer* transfer_ = nullptr;
  int hired_ = 0, wanted_ = 0;
  uint64_t round_ = 0;
  std::atomic<int> working_{0};
  std::atomic<cudaError_t> status_{cudaSuccess};
};

Crew& crew_of(int device) {
  static std::mutex mutex;
  static auto& crews = *new std::map<int, Crew>;
  const std::lock_guard lock(mutex);
  return crews.try_emplace(device, device).first->second;
}

}  // namespace

cudaError_t staged_copy(void* destination, const void* source, size_t nbytes, bool to_device,
                        int threads) {
  if (threads < 1) return cudaErrorInvalidValue;
  int device;
  if (auto status = cudaGetDevice(&device)) return status;
  Transfer transfer{static_cast<char*>(destination), static_cast<const char*>(source), nbytes,
                    to_device};
  return crew_of(device).run(transfer, threads);
}

}  // namespace ape
