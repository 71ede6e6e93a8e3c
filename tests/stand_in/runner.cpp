// Runs a kernel on the CPU: blocks one after another, and a block's threads as fibres.
#include <setjmp.h>
#include <ucontext.h>

#include <cstdlib>

struct Position {
  unsigned x, y;
};

namespace {

constexpr int kMostThreads = 1024, kWarp = 32, kStackBytes = 1 << 16;

struct Fibre {
  jmp_buf resume;
  bool done;
  char stack[kStackBytes];
};

struct Barrier {
  int arrived, generation;
};

Fibre fibres[kMostThreads];
jmp_buf scheduler;
int created, current, alive;
void (*kernel)(const void*);
const void* parameters;
Barrier block_barrier, warp_barriers[kMostThreads / kWarp];
unsigned long long lanes[kMostThreads];
int votes;

void yield() {
  if (!_setjmp(fibres[current].resume)) _longjmp(scheduler, 1);
}

void serve() {
  for (;;) {
    yield();
    kernel(parameters);
    fibres[current].done = true;
    --alive;
  }
}

void wait(Barrier& barrier, const int& expected) {
  const int generation = barrier.generation;
  ++barrier.arrived;
  while (barrier.generation == generation) {
    if (barrier.arrived >= expected) {
      barrier = {0, generation + 1};
    } else {
      yield();
    }
  }
}

void create(int thread) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fibres[thread].stack, 0, kStackBytes};
  makecontext(&context, serve, 0);
  current = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

void resume(int thread) {
  current = thread;
  if (!_setjmp(scheduler)) _longjmp(fibres[thread].resume, 1);
}

}  // namespace

extern "C" {

Position threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads() { wait(block_barrier, alive); }

int __syncthreads_or(int predicate) {
  votes |= predicate != 0;
  __syncthreads();
  const int result = votes;
  __syncthreads();
  votes = 0;
  __syncthreads();
  return result;
}

unsigned long long exchange(unsigned long long bits, int lane) {
  const int warp = current / kWarp;
  lanes[current] = bits;
  wait(warp_barriers[warp], kWarp);
  bits = lanes[warp * kWarp + lane % kWarp];
  wait(warp_barriers[warp], kWarp);
  return bits;
}

void run(void (*entry)(const void*), const void* bytes, unsigned grid_x, unsigned grid_y,
         unsigned block_x, unsigned block_y) {
  const int threads = block_x * block_y;
  if (!grid_x || !grid_y || grid_y > 65535 || !threads || threads > kMostThreads) abort();
  kernel = entry, parameters = bytes;
  gridDim = {grid_x, grid_y}, blockDim = {block_x, block_y};
  while (created < threads) create(created++);
  for (blockIdx.y = 0; blockIdx.y < grid_y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < grid_x; ++blockIdx.x) {
      for (int thread = 0; thread < threads; ++thread) fibres[thread].done = false;
      for (alive = threads; alive;) {
        for (int thread = 0; thread < threads; ++thread) {
          threadIdx = {thread % block_x, thread / block_x};
          if (!fibres[thread].done) resume(thread);
        }
      }
    }
  }
}

}
