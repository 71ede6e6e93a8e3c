// Threads that help one caller at a time, and sleep in between.
#pragma once

#include <semaphore.h>

#include <atomic>
#include <deque>
#include <thread>

namespace ape {

// Its threads are never joined, so it must never be destroyed.
template <typename Work>
class Crew {
 public:
  // Calls `work.lead()`, while up to `count` threads call `work.help()`.
  auto share(Work& work, size_t count) {
    while (helpers_.size() < count) {
      std::thread(&Crew::serve, this, std::ref(helpers_.emplace_back())).detach();
    }
    work_ = &work;
    for (size_t index = 0; index < count; ++index) {
      if (helpers_[index].asleep.exchange(false)) sem_post(&helpers_[index].bell);
    }
    const auto result = work.lead();
    // Waking can take as long as the work, so a thread that is still asleep is not waited for.
    work_ = nullptr;
    while (working_) std::this_thread::yield();
    return result;
  }

 private:
  // Each has its own bell. A shared one wakes them all, and they then queue for its lock.
  struct Helper {
    Helper() { sem_init(&bell, 0, 0); }
    sem_t bell;
    std::atomic<bool> asleep{true};
  };

  void serve(Helper& self) {
    for (;;) {
      sem_wait(&self.bell);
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
