// cub::DeviceSelect::Flagged behind a C interface, for ctypes.
#include <cstdint>
#include <cub/device/device_select.cuh>

template <typename T>
static int flagged(void *scratch, size_t *scratch_bytes, const void *in, const bool *mask,
                   void *out, int64_t *count, int64_t n, cudaStream_t stream) {
  return cub::DeviceSelect::Flagged(scratch, *scratch_bytes, static_cast<const T *>(in), mask,
                                    static_cast<T *>(out), count, n, stream);
}

// With no scratch, only reports the bytes that it needs.
extern "C" int select_flagged(void *scratch, size_t *scratch_bytes, const void *in,
                              const bool *mask, void *out, int64_t *count, int64_t n,
                              int64_t itemsize, cudaStream_t stream) {
  if (itemsize != 2 && itemsize != 4) return cudaErrorInvalidValue;
  auto run = itemsize == 2 ? flagged<uint16_t> : flagged<uint32_t>;
  return run(scratch, scratch_bytes, in, mask, out, count, n, stream);
}
