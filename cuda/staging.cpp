// Moves pageable memory at close to the link's speed. The driver stages it through pinned memory on
// one thread, whose memcpy bounds it. Here the calling thread keeps the link busy with chunks of a
// pinned ring, while many threads copy pieces of those chunks. Only the caller calls CUDA,
// because threads that all did so would queue for the driver's lock.
#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "ape.h"
#include "thread_pool.h"

namespace ape {
namespace {

// The link writes slowly to memory that cores still hold in their own caches, so the ring is larger
// than those caches are together. At a quarter of the size, downloads take twice as long.
constexpr size_t kRingChunks = 32, kChunkBytes = 2 << 20, kRingBytes = kRingChunks * kChunkBytes;
// Nothing overlaps the first chunk or the last, so a short transfer has smaller ones.
constexpr size_t kShortBytes = 32 << 20, kShortChunkBytes = 1 << 20;
constexpr size_t kPieceBytes = 64 << 10;

struct Ring {
  char* memory = nullptr;
  cudaStream_t stream = nullptr;
  cudaEvent_t transferred[kRingChunks] = {};

  cudaError_t open() {
    if (memory) return cudaSuccess;
    if (!stream) {
      if (auto status = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)) return status;
    }
    for (cudaEvent_t& event : transferred) {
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
      : destination_(destination),
        source_(source),
        nbytes_(nbytes),
        upload_(to_device),
        ring_(ring) {}

  cudaError_t coordinate() {
    const size_t chunks = (nbytes_ + chunk_bytes_ - 1) / chunk_bytes_;
    size_t sent = 0, transferred = 0, copied = 0;  // counts of chunks
    cudaError_t status = cudaSuccess;
    while (!status && std::min(transferred, copied) < chunks) {
      const size_t may_copy = std::min(upload_ ? transferred + kRingChunks : transferred, chunks);
      copyable_ = std::min(may_copy * chunk_bytes_, nbytes_);
      if (copied < may_copy && progress_[copied % kRingChunks] == size_of(copied)) {
        progress_[copied++ % kRingChunks] = 0;
      } else if (sent < std::min(upload_ ? copied : copied + kRingChunks, chunks)) {
        status = send(sent++);
      } else if (transferred < sent && is_transferred(transferred, status)) {
        ++transferred;
      } else if (!copy_a_piece()) {
        std::this_thread::yield();
      }
    }
    finished_ = true;
    const cudaError_t drained = cudaStreamSynchronize(ring_.stream);
    return status ? status : drained;
  }

  void copy_pieces() {
    while (!finished_ && claimed_ < nbytes_) {
      if (!copy_a_piece()) std::this_thread::yield();
    }
  }

 private:
  size_t size_of(size_t chunk) const {
    return std::min(chunk_bytes_, nbytes_ - chunk * chunk_bytes_);
  }

  cudaError_t send(size_t chunk) {
    const size_t offset = chunk * chunk_bytes_;
    char* pinned = ring_.memory + offset % kRingBytes;
    const cudaError_t status = cudaMemcpyAsync(upload_ ? destination_ + offset : pinned,
                                               upload_ ? pinned : source_ + offset, size_of(chunk),
                                               cudaMemcpyDefault, ring_.stream);
    return status ? status : cudaEventRecord(ring_.transferred[chunk % kRingChunks], ring_.stream);
  }

  bool is_transferred(size_t chunk, cudaError_t& status) const {
    const cudaError_t answer = cudaEventQuery(ring_.transferred[chunk % kRingChunks]);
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
    stream_out(upload_ ? piece : destination_ + offset, upload_ ? source_ + offset : piece, size);
    progress_[offset / chunk_bytes_ % kRingChunks] += size;
    return true;
  }

  char* const destination_;
  const char* const source_;
  const size_t nbytes_;
  const size_t chunk_bytes_ = nbytes_ < kShortBytes ? kShortChunkBytes : kChunkBytes;
  const bool upload_;
  Ring& ring_;
  std::atomic<size_t> copyable_{0}, claimed_{0};    // offsets
  std::atomic<size_t> progress_[kRingChunks] = {};  // bytes copied, by chunk of the ring
  std::atomic<bool> finished_{false};
};

// One device's ring and threads. It is never destroyed: CUDA may be gone before static destructors.
struct Staging {
  std::mutex busy;
  Ring ring;
  ThreadPool<Transfer> pool;
};

Staging& staging_of(int device) {
  static std::mutex mutex;
  static auto& by_device = *new std::map<int, Staging>;
  const std::lock_guard lock(mutex);
  return by_device[device];
}

}  // namespace

cudaError_t staged_copy(void* destination, const void* source, size_t nbytes, bool to_device,
                        int threads) {
  int device;
  if (auto status = cudaGetDevice(&device)) return status;
  Staging& staging = staging_of(device);
  const std::lock_guard one_at_a_time(staging.busy);
  if (auto status = staging.ring.open()) return status;
  Transfer transfer(static_cast<char*>(destination), static_cast<const char*>(source), nbytes,
                    to_device, staging.ring);
  return staging.pool.run(transfer, std::max(threads - 1, 0));
}

}  // namespace ape
