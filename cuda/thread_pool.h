// A pool of threads that work on one caller's copy at a time, and sleep in between.
#pragma once

#include <semaphore.h>

#include <atomic>
#include <deque>
#include <thread>

namespace ape {

// The threads are never joined, so a pool must never be destroyed.
template <typename Transfer>
class ThreadPool {
 public:
  // Calls `transfer.coordinate()`, while up to `count` threads call `transfer.copy_pieces()`.
  auto run(Transfer& transfer, size_t count) {
    while (threads_.size() < count) {
      std::thread(&ThreadPool::serve, this, std::ref(threads_.emplace_back())).detach();
    }
    transfer_ = &transfer;
    for (size_t index = 0; index < count; ++index) {
      if (threads_[index].asleep.exchange(false)) sem_post(&threads_[index].wake_up);
    }
    const auto result = transfer.coordinate();
    // Waking can take as long as the copy, so a thread that is still asleep is not waited for.
    transfer_ = nullptr;
    while (working_) std::this_thread::yield();
    return result;
  }

 private:
  // Each has its own semaphore: a shared one wakes all threads, which then queue for its lock.
  struct ThreadState {
    ThreadState() { sem_init(&wake_up, 0, 0); }
    sem_t wake_up;
    std::atomic<bool> asleep{true};
  };

  void serve(ThreadState& self) {
    for (;;) {
      sem_wait(&self.wake_up);
      ++working_;
      if (Transfer* transfer = transfer_) transfer->copy_pieces();
      self.asleep = true;
      --working_;
    }
  }

  std::deque<ThreadState> threads_;
  std::atomic<Transfer*> transfer_{nullptr};
  std::atomic<int> working_{0};
};

}  // namespace ape
