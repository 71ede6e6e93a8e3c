// Context functions that only the driver API has. They are looked up at run time, so that nothing
// links to the driver.
#include <cuda.h>

#include "ape.h"

namespace ape {
namespace {

constexpr unsigned kApiVersion = 12050;  // the first with context-wide events

template <typename Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion(name, &function, kApiVersion, cudaEnableDefault, nullptr);
  return reinterpret_cast<Function*>(function);
}

// The two APIs give the same number to the same error.
template <typename Function, typename... Args>
cudaError_t call(Function* function, Args... args) {
  return function ? static_cast<cudaError_t>(function(args...)) : cudaErrorCallRequiresNewerDriver;
}

cudaError_t current_context(CUcontext* context) {
  static auto* get = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  return call(get, context);
}

}  // namespace

cudaError_t context_record(cudaEvent_t event) {
  static auto* record = driver_function<decltype(cuCtxRecordEvent)>("cuCtxRecordEvent");
  CUcontext context;
  if (auto status = current_context(&context)) return status;
  return call(record, context, event);
}

cudaError_t context_wait(cudaEvent_t event) {
  static auto* wait = driver_function<decltype(cuCtxWaitEvent)>("cuCtxWaitEvent");
  CUcontext context;
  if (auto status = current_context(&context)) return status;
  return call(wait, context, event);
}

cudaError_t context_is_foreign(bool* foreign) {
  static auto* device_of = driver_function<CUresult(CUdevice*)>("cuCtxGetDevice");
  static auto* retain = driver_function<CUresult(CUcontext*, CUdevice)>("cuDevicePrimaryCtxRetain");
  static auto* release = driver_function<CUresult(CUdevice)>("cuDevicePrimaryCtxRelease");
  *foreign = false;
  CUcontext context, primary;
  CUdevice device;
  if (auto status = current_context(&context); status || !context) return status;
  if (auto status = call(device_of, &device)) return status;
  if (auto status = call(retain, &primary, device)) return status;
  *foreign = context != primary;
  return call(release, device);
}

}  // namespace ape
