#ifndef APE_PREFETCH_CUH
#define APE_PREFETCH_CUH

// Starts bringing memory into the L2 cache, and doesn't wait for it.
__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

#endif
