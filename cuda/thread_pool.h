// Threads that help one caller at a time, and sleep in between.
#pragma once

#include <semaphore.h>

#include <atomic>
#include <deque>
#include <thread>

namespace ape {

// Its threads are never joined, so it must never be destroyed.
template <typename Work>
class ThreadPool {
 public:
  // Calls `work.lead()`, while up to `count` threads call `work.help()`.
  auto share(Work& work, size_t count) {
    while (helpers_.size() < count) {
      std::thread(&ThreadPool::serve, this, std::ref(helpers_.emplace_back())).detach();
    }
    work_ = &work;
    for (size_t index = 0; index < count; ++index) {
      if (helpers_[index].asleep.exchange(false)) sem_post(&helpers_[index].wake_up);
    }
    const auto result = work.lead();
    // Waking can take as long as the work, so a thread that is still asleep is not waited for.
    work_ = nullptr;
    while (working_) std::this_thread::yield();
    return result;
  }

 private:
  // Each has its own wake_up. A shared one wakes them all, and they then queue for its lock.
  struct Helper {
    Helper() { sem_init(&wake_up, 0, 0); }
    sem_t wake_up;
    std::atomic<bool> asleep{true};
  };

  void serve(Helper& self) {
    for (;;) {
      sem_wait(&self.wake_up);
      ++working_;
      if (Work* work = work_) work->help();
      self.asleep = true;
      --working_;
    }
  }

  std::deque<Helper> helpers_;
  std::atomic<Work*> work_{nullptr};
  std::atomic<int> working_{0};
};

}  // namespace ape
