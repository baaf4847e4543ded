#include "storage_pin.hpp"

#include <dlfcn.h>

namespace isobatch::python {
namespace {

// c10::newStorageImplFromRefcountedDataPtr(const c10::Storage&)
constexpr const char* kShare = "_ZN3c1035newStorageImplFromRefcountedDataPtrERKNS_7StorageE";

/// A `c10::StorageImpl` begins with its virtual table, whose second entry destroys and frees it.
void delete_storage(void* storage) {
  using Destructor = void (*)(void*);
  (*static_cast<Destructor**>(storage))[1](storage);
}

}  // namespace

/// As `c10::Storage`: one pointer, in a class that is not trivial and so is returned in memory.
struct StoragePinner::Storage {
  explicit Storage(void* pointer) : impl(pointer) {}
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;
  ~Storage() { impl = nullptr; }

  void* impl;
};

StoragePinner::StoragePinner(const std::string& library) {
  if (void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    share_ = reinterpret_cast<decltype(share_)>(dlsym(handle, kShare));
  }
}

py::capsule StoragePinner::pin(std::uintptr_t storage) const {
  if (!is_available()) fail("this PyTorch cannot share the memory of a storage");
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has the address as an integer.
  const Storage second = share_(Storage(reinterpret_cast<void*>(storage)));
  return {second.impl, delete_storage};
}

}  // namespace isobatch::python
