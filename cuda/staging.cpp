// Moves pageable memory at close to the link's speed. The driver stages it through pinned memory on
// one thread, whose memcpy bounds it. Here several threads do, each with its own stream and two
// pinned buffers, so that a thread fills one buffer while the other crosses the link.
#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

#include "ape.h"

namespace ape {
namespace {

constexpr size_t kBufferBytes = 2 << 20;

struct Chunk {
  size_t offset = 0, nbytes = 0;
};

struct Transfer {
  char* destination;
  const char* source;
  size_t nbytes, chunk_nbytes;
  bool to_device;
  std::atomic<size_t> claimed{0};

  // Threads claim chunks as they come free, so one that is slow holds nobody up.
  Chunk claim() {
    const size_t offset = claimed.fetch_add(chunk_nbytes);
    return offset < nbytes ? Chunk{offset, std::min(chunk_nbytes, nbytes - offset)} : Chunk{};
  }
};

// One thread's stream and buffers.
class Lane {
 public:
  cudaError_t work_on(Transfer& transfer, int device) {
    if (auto status = open(device)) return status;
    const cudaError_t status = transfer.to_device ? upload(transfer) : download(transfer);
    const cudaError_t drained = cudaStreamSynchronize(stream_);
    return status ? status : drained;
  }

 private:
  cudaError_t open(int device) {
    if (memory_) return cudaSuccess;
    if (auto status = cudaSetDevice(device)) return status;
    if (auto status = cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)) return status;
    for (cudaEvent_t& event : crossed_) {
      if (auto status = cudaEventCreateWithFlags(&event, cudaEventDisableTiming)) return status;
    }
    return cudaMallocHost(reinterpret_cast<void**>(&memory_), 2 * kBufferBytes);
  }

  char* buffer(int side) { return memory_ + side * kBufferBytes; }

  cudaError_t send(void* to, const void* from, size_t nbytes, cudaMemcpyKind kind, int side) {
    if (auto status = cudaMemcpyAsync(to, from, nbytes, kind, stream_)) return status;
    return cudaEventRecord(crossed_[side], stream_);
  }

  cudaError_t upload(Transfer& transfer) {
    for (int side = 0;; side ^= 1) {
      if (auto status = cudaEventSynchronize(crossed_[side])) return status;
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
        if (auto status = cudaEventSynchronize(crossed_[side ^ 1])) return status;
        std::memcpy(transfer.destination + arriving.offset, buffer(side ^ 1), arriving.nbytes);
      }
      if (!next.nbytes) return cudaSuccess;
      arriving = next;
    }
  }

  cudaStream_t stream_ = nullptr;
  cudaEvent_t crossed_[2] = {};
  char* memory_ = nullptr;
};

// One device's threads. They sleep between transfers and are never joined, because CUDA may be gone
// by the time that static objects are destroyed.
class Crew {
 public:
  explicit Crew(int device) : device_(device) {}

  cudaError_t run(Transfer& transfer, int threads) {
    const std::lock_guard one_at_a_time(busy_);
    std::unique_lock lock(mutex_);
    for (; hired_ < threads - 1; ++hired_) std::thread(&Crew::serve, this, hired_).detach();
    transfer_ = &transfer;
    wanted_ = working_ = threads - 1;
    status_ = cudaSuccess;
    ++round_;
    lock.unlock();
    started_.notify_all();
    const cudaError_t own_status = own_lane_.work_on(transfer, device_);
    lock.lock();
    finished_.wait(lock, [&] { return working_ == 0; });
    return own_status ? own_status : status_;
  }

 private:
  void serve(int rank) {
    Lane lane;
    std::unique_lock lock(mutex_);
    for (uint64_t last_round = 0;;) {
      started_.wait(lock, [&] { return round_ != last_round && rank < wanted_; });
      last_round = round_;
      lock.unlock();
      const cudaError_t status = lane.work_on(*transfer_, device_);
      lock.lock();
      if (status) status_ = status;
      if (--working_ == 0) finished_.notify_one();
    }
  }

  const int device_;
  Lane own_lane_;
  std::mutex busy_, mutex_;
  std::condition_variable started_, finished_;
  Transfer* transfer_ = nullptr;
  int hired_ = 0, wanted_ = 0, working_ = 0;
  uint64_t round_ = 0;
  cudaError_t status_ = cudaSuccess;
};

Crew& crew_of(int device) {
  static std::mutex mutex;
  static auto& crews = *new std::map<int, Crew>;
  const std::lock_guard lock(mutex);
  return crews.try_emplace(device, device).first->second;
}

}  // namespace

cudaError_t staged_copy(void* destination, const void* source, size_t nbytes, bool to_device,
                        int threads, size_t chunk_nbytes) {
  if (threads < 1 || chunk_nbytes == 0 || chunk_nbytes > kBufferBytes) return cudaErrorInvalidValue;
  int device;
  if (auto status = cudaGetDevice(&device)) return status;
  Transfer transfer{static_cast<char*>(destination), static_cast<const char*>(source), nbytes,
                    chunk_nbytes, to_device};
  return crew_of(device).run(transfer, threads);
}

}  // namespace ape
