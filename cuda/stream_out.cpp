// A host copy with non-temporal stores. One core's copy is bound by the cache misses that it can
// have in flight, and its prefetcher stops at each page's end, so several pages are read at once.
#include <algorithm>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "ape.h"

namespace ape {

void stream_out(char* to, const char* from, size_t nbytes) {
  size_t done = 0;
#ifdef __SSE2__
  constexpr size_t kLine = 64, kPage = 4096, kBlock = 4 * kPage, kAhead = 8 * kLine;
  done = std::min(nbytes, -reinterpret_cast<uintptr_t>(to) % kLine);
  std::memcpy(to, from, done);
  for (; done + kBlock <= nbytes; done += kBlock) {
    for (size_t first = done; first < done + kPage; first += kLine) {
      for (size_t line = first; line < first + kBlock; line += kPage) {
        _mm_prefetch(from + line + kAhead, _MM_HINT_T1);
        for (size_t part = line; part < line + kLine; part += sizeof(__m128i)) {
          _mm_stream_si128(reinterpret_cast<__m128i*>(to + part),
                           _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + part)));
        }
      }
    }
  }
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, nbytes - done);
}

}  // namespace ape
