// Moves pageable memory at close to the link's speed. The driver stages it through pinned memory on
// one thread, whose memcpy bounds it. Here the calling thread keeps the link busy with chunks of a
// pinned ring, while many threads copy pieces of those chunks. Only the caller talks to CUDA,
// because threads that all do so queue for the driver's lock.
#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "ape.h"

namespace ape {
namespace {

// The link writes slowly to memory that cores still hold in their own caches, so the ring is larger
// than those are together. At a quarter of the size, downloads take twice as long.
constexpr size_t kSlots = 32, kChunkBytes = 2 << 20, kRingBytes = kSlots * kChunkBytes;
constexpr size_t kPieceBytes = 256 << 10, kLineBytes = 64;

struct Ring {
  char* memory = nullptr;
  cudaStream_t stream = nullptr;
  cudaEvent_t crossed[kSlots] = {};

  cudaError_t open() {
    if (memory) return cudaSuccess;
    if (!stream) {
      if (auto status = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)) return status;
    }
    for (cudaEvent_t& event : crossed) {
      if (event) continue;
      if (auto status = cudaEventCreateWithFlags(&event, cudaEventDisableTiming)) return status;
    }
    return cudaMallocHost(reinterpret_cast<void**>(&memory), kRingBytes);
  }
};

// A chunk is copied into the ring and then crosses the link, or for a download, the reverse.
class Transfer {
 public:
  Transfer(char* destination, const char* source, size_t nbytes, bool to_device, Ring& ring)
      : destination_(destination), source_(source), nbytes_(nbytes), up_(to_device), ring_(ring) {}

  cudaError_t lead() {
    const size_t chunks = (nbytes_ + kChunkBytes - 1) / kChunkBytes;
    size_t sent = 0, crossed = 0, copied = 0;  // counts of chunks
    cudaError_t status = cudaSuccess;
    while (!status && std::min(crossed, copied) < chunks) {
      const size_t may_copy = std::min(up_ ? crossed + kSlots : crossed, chunks);
      copyable_ = std::min(may_copy * kChunkBytes, nbytes_);
      if (copied < may_copy && progress_[copied % kSlots] == size_of(copied)) {
        progress_[copied++ % kSlots] = 0;
      } else if (sent < std::min(up_ ? copied : copied + kSlots, chunks)) {
        status = send(sent++);
      } else if (crossed < sent && has_crossed(crossed, status)) {
        ++crossed;
      } else if (!copy_a_piece()) {
        std::this_thread::yield();
      }
    }
    over_ = true;
    const cudaError_t drained = cudaStreamSynchronize(ring_.stream);
    return status ? status : drained;
  }

  void help() {
    while (!over_ && claimed_ < nbytes_) {
      if (!copy_a_piece()) std::this_thread::yield();
    }
  }

 private:
  size_t size_of(size_t chunk) const {
    return std::min(kChunkBytes, nbytes_ - chunk * kChunkBytes);
  }

  cudaError_t send(size_t chunk) {
    const size_t offset = chunk * kChunkBytes;
    char* slot = ring_.memory + offset % kRingBytes;
    const cudaError_t status =
        cudaMemcpyAsync(up_ ? destination_ + offset : slot, up_ ? slot : source_ + offset,
                        size_of(chunk), cudaMemcpyDefault, ring_.stream);
    return status ? status : cudaEventRecord(ring_.crossed[chunk % kSlots], ring_.stream);
  }

  bool has_crossed(size_t chunk, cudaError_t& status) const {
    const cudaError_t answer = cudaEventQuery(ring_.crossed[chunk % kSlots]);
    if (answer != cudaErrorNotReady) status = answer;
    return answer == cudaSuccess;
  }

  bool copy_a_piece() {
    size_t offset = claimed_;
    do {
      if (offset >= copyable_) return false;
    } while (!claimed_.compare_exchange_weak(offset, offset + kPieceBytes));
    const size_t size = std::min(kPieceBytes, nbytes_ - offset);
    char* piece = ring_.memory + offset % kRingBytes;
    if (up_) {
      std::memcpy(piece, source_ + offset, size);
    } else {
      stream_out(destination_ + offset, piece, size);
    }
    progress_[offset / kChunkBytes % kSlots] += size;
    return true;
  }

  char* const destination_;
  const char* const source_;
  const size_t nbytes_;
  const bool up_;
  Ring& ring_;
  std::atomic<size_t> copyable_{0}, claimed_{0};  // offsets
  std::atomic<size_t> progress_[kSlots] = {};     // the bytes copied to or from each slot
  std::atomic<bool> over_{false};
};

// One device's ring and threads. They sleep between transfers and are never joined, because CUDA
// may be gone by the time that static objects are destroyed.
class Crew {
 public:
  cudaError_t run(char* destination, const char* source, size_t nbytes, bool to_device,
                  int threads) {
    const std::lock_guard one_at_a_time(busy_);
    if (auto status = ring_.open()) return status;
    for (; hired_ < threads - 1; ++hired_) std::thread(&Crew::serve, this, hired_).detach();
    Transfer transfer(destination, source, nbytes, to_device, ring_);
    offer(&transfer, threads - 1);
    const cudaError_t status = transfer.lead();
    // Waking can take as long as the copy, so a thread that is still asleep is not waited for.
    offer(nullptr, 0);
    while (working_) std::this_thread::yield();
    return status;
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
    for (uint64_t last_round = 0;;) {
      std::unique_lock lock(mutex_);
      offered_.wait(lock, [&] { return round_ != last_round && rank < wanted_; });
      Transfer& transfer = *transfer_;
      last_round = round_, ++working_;
      lock.unlock();
      transfer.help();
      --working_;
    }
  }

  Ring ring_;
  std::mutex busy_, mutex_;
  std::condition_variable offered_;
  Transfer* transfer_ = nullptr;
  int hired_ = 0, wanted_ = 0;
  uint64_t round_ = 0;
  std::atomic<int> working_{0};
};

Crew& crew_of(int device) {
  static std::mutex mutex;
  static auto& crews = *new std::map<int, Crew>;
  const std::lock_guard lock(mutex);
  return crews[device];
}

}  // namespace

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

cudaError_t staged_copy(void* destination, const void* source, size_t nbytes, bool to_device,
                        int threads) {
  int device;
  if (auto status = cudaGetDevice(&device)) return status;
  return crew_of(device).run(static_cast<char*>(destination), static_cast<const char*>(source),
                             nbytes, to_device, threads);
}

}  // namespace ape
